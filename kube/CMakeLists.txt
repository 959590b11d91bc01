# What planners and their tests need, without HTTP.
tensor_library(kube-core object.cpp work_queue.cpp election.cpp LINKS support)
tensor_library(kube config.cpp credentials.cpp client.cpp decode.cpp watcher.cpp
  LINKS kube-core http yaml logging simdjson::simdjson)
tensor_library(kube-control controller.cpp events.cpp lease.cpp LINKS kube)
tensor_test(kube-test store_test.cpp work_queue_test.cpp election_test.cpp config_test.cpp
  client_test.cpp decode_test.cpp LINKS kube)
