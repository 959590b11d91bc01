tensor_library(api api/quantity.cpp api/condition.cpp api/cluster.cpp api/pool.cpp LINKS kube-core)
tensor_test(api-test api/api_test.cpp LINKS api)

foreach(name server_def ops)
  set(${name} ${CMAKE_CURRENT_BINARY_DIR}/topology/${name}.pb)
  add_custom_command(OUTPUT ${${name}}.cc ${${name}}.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}
            domain/topology/${name}.proto
    DEPENDS topology/${name}.proto)
endforeach()
tensor_library(ops-proto ${ops}.cc LINKS protobuf::libprotobuf)
tensor_library(topology topology/names.cpp topology/membership.cpp topology/tf_config.cpp
  topology/site_endpoint.cpp  LINKS support)
# This is a library of its own, so that only its users load Protobuf.
tensor_library(server-def topology/server_def.cpp ${server_def}.cc
  LINKS topology protobuf::libprotobuf)
# Under TSan, Protobuf's headers lay messages out otherwise than its prebuilt library does.
target_compile_options(server-def PRIVATE -fno-sanitize=thread)
target_compile_options(ops-proto PRIVATE -fno-sanitize=thread)
tensor_test(topology-test topology/topology_test.cpp LINKS server-def)

tensor_library(hpa hpa/proposal.cpp hpa/behavior.cpp hpa/autoscaler.cpp LINKS api)
tensor_test(hpa-test hpa/hpa_test.cpp LINKS hpa)
tensor_test(hpa-vectors hpa/hpa_vectors_test.cpp LINKS hpa)
target_compile_definitions(hpa-vectors PRIVATE
  DEFAULT_HPA_VECTORS="${PROJECT_SOURCE_DIR}/../shared/facts/hpa-vectors.json")
set_tests_properties(hpa-vectors PROPERTIES SKIP_RETURN_CODE 4)

tensor_library(view view/pod.cpp view/view.cpp view/group.cpp view/run.cpp view/revision.cpp
  view/gang.cpp view/worker_image.cpp LINKS api topology)
tensor_library(resources resources/objects.cpp resources/gateway.cpp resources/task_pod.cpp
  resources/pod_template.cpp resources/limit_range.cpp resources/drift.cpp resources/desired.cpp
  resources/scheduling.cpp  LINKS view server-def)
tensor_test(view-test view/view_test.cpp view/gang_test.cpp resources/objects_test.cpp
  LINKS resources)
