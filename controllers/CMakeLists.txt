# The planners are pure, and link no HTTP code.
tensor_library(planners pool/snapshot.cpp pool/advance.cpp pool/plan.cpp pool/report.cpp
  pool/step.cpp common/pods_first.cpp
  cluster/membership_pacer.cpp cluster/report.cpp autoscaler/readings.cpp autoscaler/step.cpp
  autoscaler/read_schedule.cpp federation/records.cpp LINKS view hpa re2::re2)
tensor_library(controllers common/context.cpp common/children.cpp common/scraper.cpp
  common/defaults.cpp common/default_queues.cpp
  pool/drain_watch.cpp pool/history.cpp pool/executor.cpp pool/reconciler.cpp pool/finalizers.cpp
  cluster/pod_group.cpp cluster/certificates.cpp cluster/reconciler.cpp federation/registry.cpp
  federation/reconciler.cpp autoscaler/sampler.cpp autoscaler/reconciler.cpp
  LINKS planners resources kube-control etcd)
tensor_test(controllers-test pool/plan_test.cpp cluster/cluster_test.cpp common/pods_first_test.cpp
  autoscaler/autoscaler_test.cpp federation/records_test.cpp LINKS planners)

# Tests are not optimised, and the simulation must be, so it is a library.
tensor_library(simulation simulation/world.cpp simulation/operator.cpp simulation/history.cpp
  LINKS planners)
tensor_test(simulation-test simulation/simulation_test.cpp LINKS simulation)
