tensor_library(autoscaling proposal.cpp behavior.cpp autoscaler.cpp LINKS api)
tensor_test(autoscaling-test autoscaling_test.cpp LINKS autoscaling)
tensor_test(hpa-vectors hpa_vectors_test.cpp LINKS autoscaling)
target_compile_definitions(hpa-vectors PRIVATE
  DEFAULT_HPA_VECTORS="${PROJECT_SOURCE_DIR}/../shared/facts/hpa-vectors.json")
set_tests_properties(hpa-vectors PROPERTIES SKIP_RETURN_CODE 4)
