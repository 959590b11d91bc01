# glibc's allocator keeps freed memory in each thread's arena, where nothing can give it back.
find_library(TCMALLOC tcmalloc_minimal REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/wire.pb)
add_custom_command(OUTPUT ${generated}.cc ${generated}.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}
          worker/wire.proto
  DEPENDS wire.proto)

find_library(AWS_S3 aws-cpp-sdk-s3 REQUIRED)
find_library(AWS_CORE aws-cpp-sdk-core REQUIRED)
find_library(AWS_CRT aws-crt-cpp REQUIRED)
add_library(tensor-s3 MODULE storage/aws_store.cpp)
target_link_libraries(tensor-s3 PRIVATE ${AWS_S3} ${AWS_CORE} ${AWS_CRT})
set_target_properties(tensor-s3 PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

tensor_library(worker activity.cpp collectives.cpp settings.cpp storage/block_cache.cpp
  storage/buckets.cpp ${generated}.cc LINKS server-def)
tensor_program(tensor-worker main.cpp cpu_check.cpp early_listener.cpp gpus.cpp kind.cpp metrics.cpp
  ops_service.cpp own_server.cpp plugins.cpp server.cpp sessions_service.cpp storage/filesystem.cpp
  patches/abandoned_steps.cpp patches/determinism.cpp patches/grpc_hooks.cpp patches/idle_threads.cpp
  patches/kernel_hooks.cpp patches/kernel_threads.cpp patches/record_writes.cpp
  patches/strided_filters.cpp patches/tls.cpp
  LINKS ${TCMALLOC} worker ops-proto http tls CLI11::CLI11 gRPC::grpc++ absl::status ${PROMETHEUS_CORE}
        tensorflow ${CMAKE_DL_LIBS})
add_dependencies(tensor-worker tensor-s3)
set_source_files_properties(storage/filesystem.cpp PROPERTIES
  COMPILE_DEFINITIONS S3_LIBRARY="libtensor-s3.so")
# The newer gRPC deprecates the only calls that the older one has for certificates.
set_source_files_properties(patches/tls.cpp PROPERTIES COMPILE_OPTIONS -Wno-deprecated-declarations)
tensor_test(worker-test worker_test.cpp storage/storage_test.cpp LINKS worker)
