#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "cli/manifest/rules.hpp"
#include "cli/manifest/schema.hpp"
#include "cli/output.hpp"
#include "cli/simulate/simulation.hpp"
#include "cli/status/status_report.hpp"
#include "domain/hpa/proposal.hpp"

namespace tensor::cli {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

api::Cluster cluster_with(const std::string& job) {
  const auto text =
      "{apiVersion: tensor-operator.dev/v1alpha1, kind: TensorCluster, "
      "metadata: {name: demo}, spec: {jobs: [{name: worker, " +
      job + "}]}}";
  return admitted_cluster({"f", parse_yaml(text, "f").at(0)}, "");
}

std::string autoscaled(const std::string& source, const std::string& rest) {
  const std::string name = source == "pods" ? "inflight_requests" : "pending_tasks";
  return "autoscaling: {maxReplicas: 50, metrics: [{type: " +
         std::string(source == "pods" ? "Pods, " : "External, ") + source +
         ": {metric: {name: " + name + "}, target: {type: AverageValue, averageValue: 10}}}], " +
         rest + "}";
}

Simulation replay(const std::string& job, const std::string& rows, int first_size) {
  Simulation simulation{cluster_with(job).spec.jobs.at(0)};
  simulation.requests = requests_of(simulation.job);
  simulation.trace = parse_trace("seconds,x\n" + rows, "t", {"x"});
  simulation.run(first_size, [](std::size_t, const std::string&) {});
  return simulation;
}

void check_mirrored(const Json& schema, int& rules) {
  for (const auto& entry : items_at(schema, {"x-kubernetes-validations"})) {
    const auto rule = text_at(entry, {"rule"});
    if (rule.find("oldSelf") != rule.npos) continue;  // It judges a change, not a new object.
    CAPTURE(rule);
    CHECK(find_rule(rule) != nullptr);
    ++rules;
  }
  for (const auto& [keyword, value] : members_at(schema, {})) {
    static const std::string known =
        " type description default enum minimum maximum maxLength pattern minItems maxItems items "
        "not exclusiveMinimum additionalProperties properties required x-kubernetes-validations "
        "x-kubernetes-int-or-string "
        "x-kubernetes-list-type x-kubernetes-list-map-keys x-kubernetes-preserve-unknown-fields ";
    CHECK_THAT(known, ContainsSubstring(" " + keyword + " "));
  }
  if (schema.contains("items")) check_mirrored(schema["items"], rules);
  for (const auto& [name, child] : members_at(schema, {"properties"})) {
    if (name != "status" && name != "metadata") check_mirrored(child, rules);
  }
}

TEST_CASE("every rule and keyword of the CRD is mirrored") {
  int rules = 0;
  check_mirrored(cluster_schema(), rules);
  CHECK(rules > 20);
}

TEST_CASE("the CRD's defaults and limits are those of the code") {
  auto manifest = parse_json(R"({"apiVersion": "tensor-operator.dev/v1alpha1",
    "kind": "TensorCluster", "metadata": {"name": "demo"}, "spec": {"runPolicy": {}, "jobs": [
      {"name": "ps"}, {"name": "worker", "autoscaling": {"maxReplicas": 3}},
      {"name": "chief", "runtime": "Custom", "template": {}}]}})");
  const auto spec_of = [](const Json& object) {
    auto spec = api::parse_cluster(object).spec;
    for (auto& job : spec.jobs) job.hash.clear();  // It covers the text, defaults included.
    return spec;
  };
  const auto by_code = spec_of(manifest);
  REQUIRE(admit(manifest).empty());
  CHECK(manifest["spec"]["port"] == 2222);
  CHECK(spec_of(manifest) == by_code);
  const auto& job = at(cluster_schema(), {"properties", "spec", "properties", "jobs", "items"});
  CHECK(int_at(job, {"properties", "replicas", "maximum"}) == topology::max_tasks);
}

TEST_CASE("a mistake in a manifest is named, with what was probably meant") {
  const auto [job, message] = GENERATE(Catch::Generators::table<std::string, std::string>({
      {"replica: 2", "replica: unknown field; did you mean replicas?"},
      {"Rollout: {}", "Rollout: unknown field; did you mean rollout?"},
      {"autoscaling: {maxRelpicas: 2}", "autoscaling.maxRelpicas: unknown field; did you mean max"},
      {"partition: 1", "partition: unknown field; it belongs in spec.jobs[].rollout"},
      {"zebra: 1", "zebra: unknown field; the fields here are autoscaling, "},
      {"runtime: custom", "runtime: must be Native or Custom, but is \"custom\"; did you mean Cu"},
      {"replicas: '2'", "replicas: must be a whole number, but is \"2\""},
      {"rollout: {maxUnavailable: ten}", "rollout.maxUnavailable: cannot be \"ten\". How many"},
      {"replicas: 1, autoscaling: {maxReplicas: 2}", "replicas: set replicas or autoscaling, not"},
  }));
  CHECK_THROWS_WITH(cluster_with(job), StartsWith("f:1: spec.jobs[0]." + message));
}

TEST_CASE("no bytes reach the terminal as control characters") {
  CHECK(printable("caf\xC3\xA9\n\x1b[2J\xC2\x9B\xFF") == "caf\xC3\xA9 \\x1b[2J\\xc2\\x9b\\xff");
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    std::string text(random() % 12, ' ');
    for (auto& c : text) c = static_cast<char>(random());
    const auto shown = printable(text);
    REQUIRE(printable(shown) == shown);
    REQUIRE(std::ranges::none_of(shown, [](unsigned char c) { return c < ' ' && c != '\t'; }));
    REQUIRE_NOTHROW(Json(shown).dump());  // Which insists on UTF-8.
  }
}

TEST_CASE("any text survives being written as YAML") {
  const std::vector<std::string> pieces{"a", "no", "1",    "0x",   "e3",   ".",        "-",
                                        ":", " ",  "#",    "\n",   "\"",   "'",        "\\",
                                        "~", "*",  "null", "\x1b", "\x7f", "\xC3\xA9", "/"};
  std::mt19937 random(2);
  for (int i = 0; i < 3000; ++i) {
    std::string text;
    for (auto left = random() % 4; left > 0; --left) text += pieces[random() % pieces.size()];
    const Json value{{text, Json::array({text, -1.5, 7, true, nullptr, Json::object()})}};
    const auto yaml = to_yaml(value);
    CAPTURE(yaml);
    REQUIRE(dump(parse_yaml(yaml, "f").at(0).value) == dump(value));
    REQUIRE(yaml.find_first_of("\x1b\x7f") == yaml.npos);
  }
}

TEST_CASE("a trace reads the same however it was saved") {
  const std::string text = GENERATE(
      "seconds,pending_tasks\n0,1.5\n2.5,1250\n", "seconds;pending_tasks\n0;1,5\n2,5;1250",
      "seconds\tpending_tasks\n0\t1,5\n2,5\t1250\n",
      "seconds,pending_tasks\n0,\"1,5\"\n2.5,1.25k\n",
      "Load, in \"seconds\n\nsep=;\n Seconds ; Pending Tasks ;\n;;\n0;1500m;\n\n2.5;1.25E+03;\n",
      "note,PENDING_TASKS,\"seconds\"\n\"a, \"\"b\"\"\nc\",1.500,0\n# later\n,+1250,2.50\n",
      "seconds;pending_tasks\n0;1,500\n2,500;1250\n", "seconds;pending_tasks\n0;1,5\n2,5;1.250,0\n",
      "seconds,pending_tasks\n0,1.5\n2.5,\"1,250.00\"\n",
      "seconds;pending_tasks\n0;1,5\n2,5;1\u202F250\n", "# seconds,pendingTasks\n0,1.5\n2.5,1250",
      "Time (s),\"sum by (job) (tensor_gateway_pending_tasks{a=\"\"b\"\"})\"\n0,1.5\n2.5,1250",
      ",t,Sum of pending_tasks,remark\n0,0,1.5,a 19\" rack\n1,2.5,1250",
      "| seconds | pending_tasks |\n|---|--:|\n| 0 | 1.5 |\n| 2.5 | 1250 |",
      "Week 9\nseconds,pending_tasks\n0,1.5\nWeek 9\npending_tasks,seconds\n1250,2.5\n",
      "Time,pending_tasks\n2026-03-02 09:00:00,1.5\n2026-03-02 09:00:02.5,1250",
      "timestamp,pending_tasks\n2026-03-02T09:00:00Z,1.5\n2026-03-02T10:00:02.500+01:00,1250",
      "Time,pending_tasks\n2026-03-02 09:00:02.5 UTC,1250\n2026-03-02 09:00:00 UTC,1.5",
      "Date;Time;pending_tasks\n31.03.2026;23:59:59;1,5\n01.04.2026;00:00:01.5;1250",
      "Time,pending_tasks\n3/2/26 1:00 PM,1.5\n3/2/26 1:00:02.5 PM,1250",
      "Time,pending_tasks\n\"Mar 2, 2026 09:00\",1.5\n\"Mar 2, 2026 09:00:02.5\",1250",
      "Time,pending_tasks\n\"Mon, 02 Mar 2026 09:00:00 GMT\",1.5\n2-Mar-2026 9:00:02.5,1250",
      "seconds;pending_tasks\n0;1,5\n2,5;1.250\nTotal;1.251,5",
      "seconds,pending_tasks\n0,1.5\n2.5,\"1,250\"",
      "Time,pending_tasks\n09:00:00,1.5\n09:00:02.5,1250");
  CAPTURE(text);
  const Trace expected{{Duration(0), Duration(2500)}, {{1500, 1'250'000}}};
  CHECK(parse_trace(text, "t", {"pending_tasks"}) == expected);
}

TEST_CASE("time stamps may count seconds or milliseconds") {
  const std::string rows =
      GENERATE("1772442000,1\n1772442060,1", "1772442000000,1\n1772442060000,1");
  CHECK(parse_trace("Time,cpu\n" + rows, "t", {"cpu"}).times ==
        std::vector<Duration>{Seconds(1772442000), Seconds(1772442060)});
}

TEST_CASE("a bad trace is refused with its line and cause") {
  const auto [text, message] = GENERATE(Catch::Generators::table<std::string, std::string>({
      {"", "t:1: there is no header with the columns seconds, cpu"},
      {"title\nseconds,memory\n0,1", "t:2: the header has no column cpu"},
      {"secnods,cpu\n0,1", "t:1: the header has secnods; did you mean seconds?"},
      {"seconds,cpu,CPU\n0,1,2", "t:1: the header has two columns named cpu"},
      {"seconds,cpu\n", "t: there are no rows"},
      {"seconds,cpu\n0,1,5",
       "t:2: this row has 3 cells, and the header has 2; with decimal commas"},
      {"seconds,cpu\n\n5,1\n5,1", "t:4: seconds must rise"},
      {"seconds,cpu\n5m,1", "t:2: seconds is \"5m\""},
      {"seconds,cpu\n1e300,1", "t:2: seconds is past the limit"},
      {"seconds,cpu\n0,Inf", "t:2: cpu is \"Inf\""},
      {"seconds,cpu (millicores)\n0,1", "t:1: the header has no column cpu"},
      {"seconds,avg(cpu)\n0,1", "t:1: the header has no column cpu"},
      {"seconds\tcpu\n0\t1.250", "t:2: 1.250 may be a fraction or thousands"},
      {"seconds,cpu\n0,1.250\n1,1.250.000\n2,0.5", "t:2: 1.250 may be a fraction or thousands"},
      {"seconds,cpu,note\n0,5,\"a\n60,4,b\n90,3,c\"",
       "t:2: a quote that opens here takes in line 3"},
      {"time,cpu\n02/03/2026 23:00,1\n03/03/2026 01:00,1",
       "t:3: the day or the month may come first"},
      {"time,cpu\n2026-03-02 09:00,1\n60,1", "t:3: time is \"60\""},
      {"date,cpu\n46083.375,1", "t:2: date is \"46083.375\""},
      {"seconds,cpu\n#N/A,1", "t:2: seconds is \"#N/A\""},
      {"seconds,cpu\n0,-1", "t:2: cpu is -1, below 0"},
      {"seconds,cpu\n,1", "t:2: seconds is empty"},
      {"seconds,cpu\n0,\"1\n1,2", "t:2: a quote is never closed"},
      {"seconds,cpu\n0,\"1,250\"", "t:2: 1,250 may be a fraction or thousands"},
      {"time,cpu\n46083.375,1", "t:2: time is 46083.375, which may be a spreadsheet's count"},
  }));
  CHECK_THROWS_WITH(parse_trace(text, "t", {"cpu"}), StartsWith(message));
}

TEST_CASE("a simulation follows windows, policies and requests") {
  const std::string slow =
      "behavior: {scaleUp: {policies: [{type: Pods, value: 2, periodSeconds: "
      "10}]}, scaleDown: {stabilizationWindowSeconds: 20}}";
  const std::string cpu =
      "autoscaling: {maxReplicas: 9}, template: {spec: {containers: "
      "[{name: tensorflow, resources: {limits: {cpu: 500m}}}, {name: other}]}}";
  const auto [job, first, rows, sizes] =
      GENERATE_COPY(Catch::Generators::table<std::string, int, std::string, std::vector<int>>({
          {autoscaled("pods", slow), 1, "0,90\n5,90\n10,90\n20,0\n29,0\n30,0", {3, 3, 5, 5, 5, 1}},
          {autoscaled("pods", slow), 6, "100,0\n119,0\n120,0", {6, 6, 1}},
          {autoscaled("external", "minReplicas: 0, " + slow), 0, "0,0\n1,1\n21,0", {0, 1, 0}},
          {autoscaled("pods", ""), 0, "0,90", {0}},
          {autoscaled("pods", slow), 4, "0,40\n60,\n120,NaN\n180,#N/A\n240,0", {4, 4, 4, 4, 1}},
          {cpu, 1, "0,0.43\n1,1.2", {1, 3}},
      }));
  std::vector<int> got;
  for (const auto& outcome : replay(job, rows, first).outcomes) got.push_back(outcome.replicas);
  CHECK(got == sizes);
}

TEST_CASE("as in the operator, a per-pod metric lets go of the last task after 5 idle seconds") {
  Simulation simulation{cluster_with(R"(autoscaling: {minReplicas: 0, maxReplicas: 3, metrics: [
      {type: Resource, resource: {name: cpu, target: {type: AverageValue, averageValue: 1}}},
      {type: External, external: {metric: {name: pending_tasks}, target: {type: Value, value: 9}}}],
      behavior: {scaleDown: {stabilizationWindowSeconds: 0}}})")
                            .spec.jobs.at(0),
                        {0, 0}};
  simulation.trace =
      parse_trace("seconds,a,b\n0,0.5,3\n1,0.01,0\n4,0.01,0\n5,0.01,0", "t", {"a", "b"});
  simulation.run(1, [](std::size_t, const std::string&) {});
  std::vector<int> sizes(simulation.outcomes.size());
  std::ranges::transform(simulation.outcomes, sizes.begin(), &Outcome::replicas);
  CHECK(sizes == std::vector{1, 1, 1, 0});
}

TEST_CASE("utilization is taken of what an HPA would count") {
  const std::string task = "containers: [{name: tensorflow, resources: {requests: {cpu: 100m}}}]";
  const std::string bare = "containers: [{name: tensorflow}]";
  const std::string helpers =
      ", initContainers: [{name: setup, resources: {requests: {cpu: 9}}}, "
      "{name: shipper, restartPolicy: Always, resources: {limits: {cpu: 300m}}}]";
  const auto [runtime, spec, request] =
      GENERATE_COPY(Catch::Generators::table<std::string, std::string, api::Milli>({
          {"Custom", task + helpers, 400},
          {"Native", task + helpers, 100},
          {"Custom", task + helpers + ", resources: {requests: {cpu: 2}}", 2000},
          {"Native", task + ", resources: {requests: {cpu: 2}}", 100},
          {"Native", bare + ", resources: {requests: {cpu: 2}}", 2000},
          {"Custom", bare + ", resources: {limits: {cpu: 3}}", 3000},
          {"Custom", task + ", resources: {limits: {cpu: 3}}", 100},
      }));
  const auto job =
      "autoscaling: {maxReplicas: 9}, runtime: " + runtime + ", template: {spec: {" + spec + "}}";
  CAPTURE(job);
  CHECK(requests_of(cluster_with(job).spec.jobs.at(0)) == std::vector{request});
}

TEST_CASE("a size costs, and falls short, until the next row") {
  const auto simulation = replay(autoscaled("pods", ""), "0,90\n1800,90\n5400,90", 1);
  CHECK(simulation.summary() == "11.50 pod-hours; short of capacity for 1800 s of 5400 s");
}

TEST_CASE("pods that are counted propose what pods that are listed do") {
  const auto spec = *cluster_with(autoscaled("pods", "")).spec.jobs[0].autoscaling;
  std::mt19937 random(3);
  for (int i = 0; i < 500; ++i) {
    const int size = 1 + static_cast<int>(random() % 40);
    hpa::PodSample pod{.value = random() % 30'000, .request = 1 + random() % 900};
    const auto metric = i % 2 == 0 ? spec.metrics[0] : api::Metric();
    const auto listed = propose_per_pod(spec, metric, size, std::vector(size, pod));
    pod.count = size;
    REQUIRE(propose_per_pod(spec, metric, size, std::vector{pod}).replicas == listed.replicas);
  }
}

TEST_CASE("status says why a job has its size, and keeps a large one short") {
  const Time now(Seconds(1000));
  const auto pool = std::make_shared<api::Pool>();
  pool->spec.job_hash = "any";
  pool->spec.replicas = 6;
  pool->autoscaler = {.explanation = "wants 9, held at 6", .held_until = now + Duration(3200)};
  ClusterView view{std::make_shared<api::Cluster>(cluster_with(autoscaled("pods", ""))),
                   {{"worker", {pool}}}};
  const auto& job = view.cluster->spec.jobs[0];
  CHECK(explain_size(view, job, now) == "wants 9, held at 6 for another 4 s");
  CHECK(explain_size(view, job, now + Seconds(4)) == "wants 9, held at 6");

  for (int index = 0; index < 1000; ++index) {
    const bool bad = index == 777;
    view.jobs["worker"].pods.push_back(std::make_shared<Pod>(
        Pod{.index = index, .ready = !bad, .problem = bad ? "\x1b[2Jboom" : "", .failing = bad}));
  }
  const auto report = status_report(view, {}, now);
  const auto text = status_text(report, false, false);
  CHECK_THAT(text, ContainsSubstring("worker-777  Failing") && ContainsSubstring("\\x1b[2Jboom") &&
                       ContainsSubstring("worker has 980 more") && !ContainsSubstring("\x1b"));
  CHECK_THAT(status_text(report, true, true),
             ContainsSubstring("worker-999") && ContainsSubstring("\x1b[31mFailing"));
}

}  // namespace
}  // namespace tensor::cli
