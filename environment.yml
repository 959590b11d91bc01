# What `make build` compiles and links with.
name: tensor-operator
channels: [conda-forge, nodefaults]
dependencies:
  - cxx-compiler
  - gxx=14
  - cmake>=3.28
  - ninja
  - ccache
  - python=3.12
  - libtensorflow=2.19.1=cpu*
  - libprotobuf
  - libgrpc
  - libabseil
  - re2
  - reproc-cpp=14
  - simdutf=8
  - cpp-httplib=0.43
  - openssl=3
  - nlohmann_json=3
  - simdjson=4
  - yaml-cpp=0.8
  - spdlog
  - cli11=2
  - prometheus-cpp=1.3
  - asio=1.36
  - aws-sdk-cpp=1.11
  - libnghttp2
  - gperftools
  - zlib
  - catch2=3
