foreach(name index.html style.css main.js chart.js)
  file(READ page/${name} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
endforeach()
configure_file(page_files.hpp.in page_files.hpp @ONLY)

tensor_library(gateway-logic admission.cpp directory.cpp load.cpp message.cpp metrics.cpp
  observer.cpp replay.cpp LINKS topology planners http ${PROMETHEUS_CORE})
tensor_library(gateway caller.cpp clients.cpp gateway.cpp relay.cpp sockets.cpp splice.cpp
  tunnel.cpp LINKS gateway-logic)
# Asio and the JSON library are then each compiled once.
set_target_properties(gateway gateway-logic PROPERTIES UNITY_BUILD ON)
tensor_program(tensor-gateway main.cpp LINKS gateway kube CLI11::CLI11)
tensor_program(loopback-gateway loopback_gateway.cpp LINKS gateway)
tensor_test(gateway-test logic_test.cpp gateway_test.cpp LINKS gateway)
