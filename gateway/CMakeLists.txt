foreach(name index.html style.css main.js dom.js tasks.js job.js chart.js clients.js)
  file(READ page/static/${name} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/static/${name})
endforeach()
configure_file(page/page_files.hpp.in page/page_files.hpp @ONLY)

tensor_library(gateway-logic http/message.cpp relay/admission.cpp relay/close_context.cpp
  relay/routing_table.cpp relay/load.cpp relay/metrics.cpp relay/replay.cpp page/observer.cpp
  activity/activity.cpp federation/exchange.cpp LINKS api topology http ${PROMETHEUS_CORE})
tensor_library(gateway gateway.cpp http/connection.cpp relay/splice.cpp relay/clients.cpp
  relay/relay.cpp relay/tunnel.cpp federation/sites.cpp LINKS gateway-logic net)
# Asio and the JSON library are then each compiled once.
set_target_properties(gateway gateway-logic PROPERTIES UNITY_BUILD ON)
tensor_program(tensor-gateway main.cpp LINKS gateway kube CLI11::CLI11)
tensor_program(loopback-gateway testing/loopback_gateway.cpp LINKS gateway)
tensor_test(gateway-test relay/relay_test.cpp gateway_test.cpp activity/activity_test.cpp
  federation/exchange_test.cpp LINKS gateway)
