# Pure: these link no HTTP code.
tensor_library(planners
  model/pod.cpp model/view.cpp model/group.cpp model/run.cpp model/revision.cpp
  pool/snapshot.cpp pool/advance.cpp pool/plan.cpp pool/report.cpp
  cluster/membership.cpp cluster/report.cpp
  autoscaler/exposition.cpp autoscaler/readings.cpp autoscaler/step.cpp
  LINKS api autoscaling topology)
tensor_library(objects objects/objects.cpp objects/gateway.cpp objects/task_pod.cpp objects/drift.cpp
  LINKS planners server-def)

tensor_library(controllers
  runtime/context.cpp runtime/children.cpp runtime/prober.cpp
  pool/drain_watch.cpp pool/history.cpp pool/executor.cpp pool/reconciler.cpp
  cluster/reconciler.cpp autoscaler/sampler.cpp autoscaler/reconciler.cpp
  LINKS objects kube-control)

tensor_test(controllers-test pool/plan_test.cpp cluster/cluster_test.cpp
  autoscaler/autoscaler_test.cpp objects/objects_test.cpp LINKS objects)
# A library, so that it is optimised.
tensor_library(simulation simulation/world.cpp simulation/operator.cpp simulation/history.cpp
  LINKS planners)
tensor_test(simulation-test simulation/simulation_test.cpp LINKS simulation)
