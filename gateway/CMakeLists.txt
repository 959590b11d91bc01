tensor_library(gateway-logic admission.cpp directory.cpp load.cpp message.cpp metrics.cpp replay.cpp
  LINKS topology ${PROMETHEUS_CORE})
tensor_library(gateway caller.cpp clients.cpp gateway.cpp relay.cpp sockets.cpp tunnel.cpp
  LINKS gateway-logic)
# These sources all include Asio, which is then compiled once.
set_target_properties(gateway PROPERTIES UNITY_BUILD ON)
tensor_test(gateway-test logic_test.cpp gateway_test.cpp LINKS gateway)
tensor_program(loopback-gateway loopback_gateway.cpp LINKS gateway)
tensor_program(tensor-gateway main.cpp LINKS gateway kube CLI11::CLI11)
