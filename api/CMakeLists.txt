tensor_library(api quantity.cpp condition.cpp cluster.cpp pool.cpp LINKS kube-core)
tensor_test(api-test api_test.cpp LINKS api)
