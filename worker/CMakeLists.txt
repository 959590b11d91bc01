find_library(TENSORFLOW tensorflow REQUIRED)
find_library(TENSORFLOW_FRAMEWORK tensorflow_framework REQUIRED)
find_package(gRPC CONFIG REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/wire.pb)
add_custom_command(OUTPUT ${generated}.cc ${generated}.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}
          worker/wire.proto
  DEPENDS wire.proto)

tensor_library(worker activity.cpp settings.cpp ${generated}.cc LINKS server-def)
tensor_program(tensor-worker main.cpp grpc_hooks.cpp idle_threads.cpp metrics.cpp plugins.cpp
  server.cpp tls.cpp
  LINKS worker http tls CLI11::CLI11 gRPC::grpc++ ${PROMETHEUS_CORE} ${TENSORFLOW}
        ${TENSORFLOW_FRAMEWORK} ${CMAKE_DL_LIBS})
tensor_test(worker-test worker_test.cpp LINKS worker)
