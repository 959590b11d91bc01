tensor_library(support clock.cpp text.cpp files.cpp hash.cpp json.cpp parallel.cpp process.cpp
  LINKS fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
tensor_library(logging logging.cpp LINKS support spdlog::spdlog)
tensor_library(yaml yaml.cpp LINKS support yaml-cpp::yaml-cpp)
tensor_test(support-test support_test.cpp parallel_test.cpp LINKS yaml)
