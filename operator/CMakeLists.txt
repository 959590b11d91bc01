tensor_program(tensor-operator main.cpp operator.cpp metrics.cpp await_peers.cpp
  LINKS controllers CLI11::CLI11 ${PROMETHEUS_CORE})
