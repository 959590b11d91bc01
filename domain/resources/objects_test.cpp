#include "domain/resources/objects.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "domain/resources/desired.hpp"
#include "domain/resources/drift.hpp"
#include "domain/resources/gateway.hpp"
#include "domain/view/fixtures_test.hpp"
#include "domain/view/worker_image.hpp"
#include "lib/support/json.hpp"

namespace tensor {
namespace {

using Catch::Matchers::ContainsSubstring;

Json pod_from(const std::string& pod_template, api::Job job = {.name = "worker"}) {
  job.pod_template = pod_template;
  return task_pod(
      view_of({.jobs = {job}}), job,
      pinned_revision_spec(job, {}, {},
                           choose_worker_image(job, {.worker_image = "default"}, nullptr).image),
      0, {});
}

std::string with_container(const std::string& fields, const std::string& pod_fields = "") {
  return R"({"spec": {)" + pod_fields + R"("containers": [{"name": "tensorflow", )" + fields +
         "}]}}";
}

// If this changes, upgrading the operator restarts every worker.
TEST_CASE("a revision's hash is fixed") {
  const auto job = api::parse_cluster(parse_json(R"({"spec": {"jobs": [{"name": "worker",
      "template": {"spec": {"priority": 1, "hostPID": false}, "metadata": {"labels": {"a": "<é>"}}}}]}})"))
                       .spec.jobs.at(0);
  CHECK(pinned_revision_spec(job, {}, {}, "worker:1").hash() == "17b908d56a");
  CHECK(RevisionSpec{.worker_image = "localhost/tensor-worker:dev"}.hash() == "c8bd099835");
}

TEST_CASE("the worker image moves only with the template") {
  api::Job job{.name = "worker"};
  const auto first = pinned_revision_spec(job, {}, {}, "worker:1");
  const api::PoolStatus status{.worker_image = "worker:1", .rollout = {"", first.hash()}};
  const Revisions stored{std::make_shared<Revision>(kube::Meta(), first.hash(), 1, first)};
  CHECK(pinned_revision_spec(job, status, {}, "worker:2") == first);
  CHECK(pinned_revision_spec(job, {}, stored, "worker:2") == first);
  job.pod_template = R"({"metadata":{}})";
  CHECK(pinned_revision_spec(job, status, stored, "worker:2").worker_image == "worker:2");
}

TEST_CASE("a job gets the GPU image only if it asks for an NVIDIA GPU, and the chart names one") {
  struct Case {
    std::string container, gpu_image, chosen;
    bool is_wasted;
  };
  for (const auto& [container, gpu_image, chosen, is_wasted] : std::vector<Case>{
           {R"("resources": {"limits": {"nvidia.com/gpu": 1}})", "gpu", "gpu", false},
           {R"("resources": {"requests": {"nvidia.com/mig-1g.5gb": "2"}})", "gpu", "gpu", false},
           {R"("resources": {"limits": {"nvidia.com/gpu": 1}})", "", "cpu", true},
           {R"("resources": {"limits": {"nvidia.com/gpu": "0"}})", "gpu", "cpu", false},
           {R"("resources": {"limits": {"amd.com/gpu": 1}})", "gpu", "cpu", true},
           {R"("resources": {"limits": {"cpu": 1}})", "gpu", "cpu", false},
           {R"("image": "own", "resources": {"limits": {"nvidia.com/gpu": 1}})", "gpu", "",
            false}}) {
    CAPTURE(container, gpu_image);
    const Settings settings{.worker_image = "cpu", .gpu_worker_image = gpu_image};
    const api::Job job{.pod_template = R"({"spec": {"containers": [{"name": "tensorflow", )" +
                                       container + "}]}}"};
    const auto found = choose_worker_image(job, settings, nullptr);
    CHECK(found.image == chosen);
    CHECK(found.wastes_gpu == is_wasted);
  }
}

TEST_CASE("a claim's device class chooses the image") {
  const auto [device_class, chosen, is_wasted] = GENERATE(table<std::string, std::string, bool>({
      {"gpu.nvidia.com", "gpu", false},
      {"mig.nvidia.com", "gpu", false},
      {"compute-domain-default-channel.nvidia.com", "cpu", false},
      {"gpu.amd.com", "cpu", true},
      {"dra.net", "cpu", false},
      {"", "gpu", false},
  }));
  const api::Job job{.pod_template = with_container(
                         R"("resources": {"claims": [{"name": "used"}]})",
                         R"("resourceClaims": [{"name": "other", "resourceClaimName": "no"},
                            {"name": "used", "resourceClaimTemplateName": "one"}], )")};
  const auto read = [name = device_class](const DeviceClaim& claim) {
    CHECK((claim.name == "one" && claim.is_template));
    Json object;
    object["spec"]["spec"]["devices"]["requests"][0]["firstAvailable"][0]["deviceClassName"] = name;
    return name.empty() ? std::nullopt : std::optional(device_classes(object));
  };
  const auto found =
      choose_worker_image(job, {.worker_image = "cpu", .gpu_worker_image = "gpu"}, read);
  CHECK(found.image == chosen);
  CHECK(found.wastes_gpu == is_wasted);
  CHECK(found.unread_claim == (device_class.empty() ? "one" : ""));
}

TEST_CASE("only pods that run our images keep off Arm nodes, unless the template says otherwise") {
  const auto architecture = [](const Json& pod) {
    return text_at(pod, {"spec", "nodeSelector", "kubernetes.io/arch"});
  };
  const auto own = with_container(R"("image": "mine")");
  CHECK(architecture(pod_from("{}")) == "amd64");
  CHECK(architecture(pod_from(own, custom_job("worker", 2))) == "amd64");  // It awaits its peers.
  CHECK(architecture(pod_from(own, custom_job("worker", 1))).empty());
  CHECK(architecture(pod_from(R"({"spec": {"nodeSelector": {"kubernetes.io/arch": "arm64"}}})")) ==
        "arm64");
  const auto gateway = gateway_deployment(*view_of({}).cluster, {}, {});
  CHECK(architecture(at(gateway, {"spec", "template"})) == "amd64");
}

TEST_CASE("only a volume that outlives its pod is a lasting mount") {
  const auto pod = pod_from(with_container(
      R"("volumeMounts": [{"name": "a", "mountPath": "/a"}, {"name": "b", "mountPath": "/b"},
                          {"name": "c", "mountPath": "/c"}, {"name": "d", "mountPath": "/d"}])",
      R"("volumes": [{"name": "a", "persistentVolumeClaim": {}}, {"name": "b", "emptyDir": {}},
                     {"name": "c", "ephemeral": {}}, {"name": "d"}], )"));
  CHECK(lasting_mounts(pod) == std::vector<std::string>{"/a"});
}

TEST_CASE("the user's choices beat our defaults, but not our variables") {
  const auto pod = pod_from(with_container(
      R"("env": [{"name": "TENSOR_SERVER_DEF", "value": "mine"}], "readinessProbe": {"exec": {}},
         "volumeMounts": [{"name": "big", "mountPath": "/tmp"}])",
      R"("securityContext": {"runAsUser": 0}, )"));
  const auto& container = task_container(pod);
  CHECK(dump(container).find("mine") == std::string::npos);
  CHECK(dump(at(container, {"readinessProbe"})) == R"({"exec":{}})");
  CHECK(items_at(container, {"volumeMounts"}).size() == 1);
  CHECK_FALSE(at(container, {"securityContext"}).contains("runAsNonRoot"));
}

TEST_CASE("node autoscalers may evict elastic workers alone, unless the template says otherwise") {
  const auto verdict = [](const api::Job& job,
                          const std::string& pod = with_container(R"("image": "a")")) {
    return text_at(pod_from(pod, job),
                   {"metadata", "annotations", "cluster-autoscaler.kubernetes.io/safe-to-evict"});
  };
  CHECK(verdict({.name = "worker"}) == "true");
  CHECK(verdict({.name = "ps"}) == "false");
  CHECK(verdict(custom_job("worker", 2)) == "false");
  CHECK(
      verdict(
          {.name = "ps"},
          R"({"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}})") ==
      "true");
}

TEST_CASE("Istio takes our ports for plain TCP, and cannot move a task's metrics") {
  const auto view = view_of({.jobs = {{.name = "worker"}}});
  for (const auto& service :
       {headless_service(*view.cluster, {}), gateway_service(*view.cluster, {})}) {
    CHECK(text_at(items_at(service, {"spec", "ports"}).at(0), {"appProtocol"}) == "tcp");
  }
  auto pod = pod_from(
      R"({"metadata": {"annotations": {"prometheus.io/port": "81", "prometheus.io/path": "/m/?a=b"}},
                          "spec": {"containers": [{"name": "tensorflow"}]}})",
      custom_job("worker", 1));
  pod["metadata"]["annotations"].update(
      {{"prometheus.io/port", "15020"}, {"prometheus.io/path", "/stats"}});
  CHECK(metrics_endpoint(pod).port == 81);
  CHECK(metrics_endpoint(pod).path == "/m/?a=b");
}

TEST_CASE("the gateway's memory limit leaves room above what its tunnels can hold") {
  auto cluster = *view_of({.jobs = {{.name = "worker"}}}).cluster;
  const int tunnels = cluster.spec.gateway.max_connections = GENERATE(1, 1024, 9000);
  const auto pod = at(gateway_deployment(cluster, {}, {}), {"spec", "template", "spec"});
  const auto limit = api::read_quantity(
      at(items_at(pod, {"containers"}).at(0), {"resources", "limits", "memory"}));
  CHECK(limit > api::Milli{1000} * 1024 * (tunnels * (2 * 256 + 32) + 200 * 1024));
}

TEST_CASE("a Custom container keeps its security context, and waits only if it has peers") {
  const auto pod_template = with_container(R"("image": "mine")");
  const auto alone = pod_from(pod_template, custom_job("worker", 1));
  CHECK_FALSE(task_container(alone).contains("securityContext"));
  CHECK(items_at(alone, {"spec", "initContainers"}).empty());
  CHECK(items_at(pod_from(pod_template, custom_job("worker", 2)), {"spec", "initContainers"})
            .size() == 1);
}

TEST_CASE("a template of the wrong shape is refused by field") {
  const auto [pod_template, message] = GENERATE(table<std::string, std::string>({
      {R"({"spec": []})", "template.spec must be a mapping"},
      {R"({"metadata": {"labels": 1}})", "template.metadata.labels must be a mapping"},
      {R"({"spec": {"containers": ["a"]}})", "template.spec.containers must be a list of mappings"},
      {with_container(R"("env": {"A": "b"})"), "containers[tensorflow].env must be a list"},
  }));
  CHECK_THROWS_WITH(pod_from(pod_template), ContainsSubstring(message));
}

TEST_CASE("a pod's own error is read from its status") {
  const auto [status, problem] = GENERATE(table<std::string, std::string>({
      {R"({"containerStatuses": [{"state": {"waiting": {"reason": "ContainerCreating"}}}]})", ""},
      {R"({"initContainerStatuses": [{"name": "a", "state": {"terminated": {"exitCode": 0}}}]})",
       ""},
      {R"({"containerStatuses": [{"name": "a", "state": {"waiting": {"reason": "CrashLoopBackOff"}},
           "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]})",
       "CrashLoopBackOff: container a exited with code 137: OOMKilled"},
      {R"({"phase": "Failed", "reason": "Evicted", "message": "no disk"})", "Evicted: no disk"},
  }));
  CHECK(parse_pod({{"status", parse_json(status)}}).problem == problem);
}

TEST_CASE("a task has ended even while its sidecar runs") {
  const auto pod = parse_pod(parse_json(R"({"spec": {"restartPolicy": "Never"}, "status": {
      "phase": "Running", "containerStatuses": [{"name": "mesh", "state": {"running": {}}},
      {"name": "tensorflow", "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}]}})"));
  CHECK((pod.exit && pod.exit->code == 0 && pod.sidecars_running));
}

TEST_CASE("a pod whose only container has ended has no sidecar running, whatever its phase") {
  const auto pod = parse_pod(parse_json(R"({"spec": {"restartPolicy": "Never"}, "status": {
      "phase": "Running",
      "containerStatuses": [{"name": "tensorflow", "state": {"terminated": {"exitCode": 1}}}]}})"));
  CHECK((pod.exit && !pod.sidecars_running));
}

TEST_CASE("a metrics path is used as annotated, and is known to leave its pod if it could") {
  const auto [annotated, path, leaves] = GENERATE(table<std::string, std::string, bool>({
      {"", "/metrics", false},
      {"/", "/", false},
      {"/metrics/", "/metrics/", false},
      {"stats//a:b,c", "/stats//a:b,c", false},
      {"/stats?format=prometheus&a=%20", "/stats?format=prometheus&a=%20", false},
      {"/a b#é\r\nHost: x", "/a%20b%23%C3%A9%0D%0AHost:%20x", false},
      {"/../a", "/../a", true},
      {"/.%2E/a", "/.%2E/a", true},
  }));
  Json pod;
  pod["metadata"]["annotations"]["prometheus.io/path"] = annotated;
  CHECK(metrics_endpoint(pod).path == path);
  CHECK(metrics_endpoint(pod).may_leave_pod() == leaves);
}

TEST_CASE("a budget keeps all the tasks that still run, but for maxUnavailable") {
  const auto [size, succeeded, down, percent, kept] =
      GENERATE(table<int, std::set<int>, int, bool, int>({
          {0, {}, 1, false, 0},
          {1, {}, 1, false, 0},
          {3, {}, 0, false, 2},
          {3, {}, 9, false, 0},
          {11, {}, 25, true, 9},
          {11, {0, 1, 2, 3}, 25, true, 6},
          {3, {1, 3, 4}, 1, false, 1},
          {2, {0, 1}, 1, false, 0},
      }));
  api::Job job{.name = "worker"};
  job.rollout.max_unavailable = {down, percent};
  auto view = view_of({.jobs = {job}});
  auto& pool = edit_pool(view, "worker");
  pool.status.run.succeeded = succeeded;
  const auto budget = desired_budget(pool, job, size);
  CHECK(at(budget.make(), {"spec", "minAvailable"}) == kept);
  CHECK_FALSE(budget.make()["spec"].contains("maxUnavailable"));
  CHECK(std::cmp_equal(budget.inputs, kept));
}

TEST_CASE("defaults and other people's labels are no drift, and survive a repair") {
  const auto wanted = headless_service(*view_of({}).cluster, {});
  auto live = wanted;
  live["spec"]["ports"][0]["protocol"] = "TCP";
  live["metadata"]["labels"]["theirs"] = "yes";
  CHECK_FALSE(has_drifted(live, wanted));
  live["spec"]["selector"]["theirs"] = "yes";
  CHECK(has_drifted(live, wanted));
  const auto mended = repaired(live, wanted);
  CHECK_FALSE(has_drifted(mended, wanted));
  CHECK(text_at(mended, {"metadata", "labels", "theirs"}) == "yes");
}

}  // namespace
}  // namespace tensor
