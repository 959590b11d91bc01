# The live page is compiled into the gateway. index.html is served at /, and the rest under /page/.
file(GLOB files CONFIGURE_DEPENDS page/static/*.html page/static/*.css page/static/*.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
foreach(file ${files})
  file(READ ${file} text)
  string(REGEX REPLACE ".*/" "/page/" path ${file})
  string(REGEX REPLACE ".*[.]" "text/" type ${file})
  string(REPLACE "/page/index.html" "/" path ${path})
  string(REPLACE "text/js" "text/javascript" type ${type})
  string(APPEND page_files "PageFile{\"${path}\", \"${type}; charset=utf-8\", R\"page(${text})page\"},")
endforeach()
configure_file(page/page_files.hpp.in page/page_files.hpp @ONLY)

tensor_library(gateway-logic http/message.cpp relay/admission.cpp relay/routing_table.cpp
  relay/load.cpp relay/metrics.cpp relay/replay.cpp page/observer.cpp activity/activity.cpp
  federation/exchange.cpp LINKS api topology http ${PROMETHEUS_CORE})
tensor_library(gateway gateway.cpp routes.cpp http/connection.cpp relay/splice.cpp relay/clients.cpp
  relay/relay.cpp relay/tunnel.cpp federation/sites.cpp LINKS gateway-logic net)
tensor_program(tensor-gateway main.cpp LINKS gateway kube CLI11::CLI11)
tensor_program(loopback-gateway testing/loopback_gateway.cpp LINKS gateway)
tensor_test(gateway-test gateway_test.cpp protocol/protocol_test.cpp http/message_test.cpp
  relay/admission_test.cpp relay/load_test.cpp relay/metrics_test.cpp relay/replay_test.cpp
  relay/routing_table_test.cpp activity/activity_test.cpp federation/exchange_test.cpp LINKS gateway)
# In a unity build, Asio, Catch2 and the JSON library are each compiled once for a target.
set_target_properties(gateway gateway-logic gateway-test PROPERTIES UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0)
