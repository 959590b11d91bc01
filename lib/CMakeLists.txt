tensor_library(support support/clock.cpp support/text.cpp support/version.cpp support/files.cpp support/hash.cpp
  support/json.cpp support/parallel.cpp support/process.cpp support/prometheus.cpp
  LINKS absl::strings absl::time simdutf::simdutf fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
# PyPI's TensorFlow exports another version of spdlog under the same names, so ours is kept private.
tensor_library(logging support/logging.cpp LINKS support)
target_link_libraries(logging PRIVATE spdlog::spdlog_header_only)
target_compile_options(logging PRIVATE -fvisibility=hidden)
tensor_library(yaml support/yaml.cpp LINKS support yaml-cpp::yaml-cpp)
tensor_test(support-test support/support_test.cpp support/parallel_test.cpp LINKS yaml)

tensor_library(http http/connection.cpp http/no_proxy.cpp http/server.cpp LINKS support httplib)

tensor_library(tls tls/identity.cpp tls/authority.cpp tls/context.cpp tls/watcher.cpp
  LINKS logging OpenSSL::SSL)
tensor_test(tls-test tls/tls_test.cpp LINKS tls)
find_library(NGHTTP2 nghttp2 REQUIRED)
tensor_library(net net/socket.cpp net/listen_and_dial.cpp net/grpc_call.cpp LINKS tls ${NGHTTP2})
set_target_properties(net PROPERTIES UNITY_BUILD ON)
tensor_test(net-test net/listen_and_dial_test.cpp LINKS net)
tensor_library(etcd etcd/client.cpp LINKS http tls)

# This part has no HTTP code, so pure code and its tests can link it.
tensor_library(kube-core kube/object.cpp kube/work_queue.cpp kube/election.cpp LINKS support)
tensor_library(kube kube/config.cpp kube/credentials.cpp kube/client.cpp kube/decode.cpp
  kube/watcher.cpp LINKS kube-core http yaml logging reproc++ simdjson::simdjson)
tensor_library(kube-control kube/controller.cpp kube/events.cpp kube/lease.cpp LINKS kube)
tensor_test(kube-test kube/store_test.cpp kube/work_queue_test.cpp kube/election_test.cpp
  kube/config_test.cpp kube/client_test.cpp kube/decode_test.cpp LINKS kube)
set_source_files_properties(support/version.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSOR_VERSION="${PROJECT_VERSION}")
