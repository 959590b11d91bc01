set(generated ${CMAKE_CURRENT_BINARY_DIR}/server_def.pb)
add_custom_command(OUTPUT ${generated}.cc ${generated}.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}
          topology/server_def.proto
  DEPENDS server_def.proto)

tensor_library(topology names.cpp membership.cpp tf_config.cpp LINKS support)
# Apart, so that only its users load Protobuf.
tensor_library(server-def server_def.cpp ${generated}.cc LINKS topology protobuf::libprotobuf)
# Under TSan, Protobuf's headers lay messages out otherwise than its prebuilt library does.
target_compile_options(server-def PRIVATE -fno-sanitize=thread)
tensor_test(topology-test topology_test.cpp LINKS server-def)
