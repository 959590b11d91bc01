#include <map>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "domain/topology/server_def.pb.h"
#include "worker/activity.hpp"
#include "worker/settings.hpp"
#include "worker/wire.pb.h"

namespace tensor::worker {
namespace {

using namespace std::chrono_literals;
using Variables = std::map<std::string, std::string>;

std::string server_def(const std::string& address) {
  return R"({"cluster":{"job":[{"name":"gpu","tasks":{"3":")" + address +
         R"("}}]},"jobName":"gpu","taskIndex":3})";
}

Settings read(Variables variables, int cpus = 8) {
  variables.emplace("TENSOR_SERVER_DEF", server_def("gpu-3.demo.ml.svc:2222"));
  return read_settings(
      [&](const std::string& name) -> std::optional<std::string> {
        if (!variables.contains(name)) return std::nullopt;
        return variables.at(name);
      },
      cpus);
}

TEST_CASE("threads follow the CPU limit unless the user set them") {
  const auto [variables, inter, intra] = GENERATE(table<Variables, int, int>({
      {{}, 8, 8},
      {{{"TENSOR_CPU_LIMIT_MILLICORES", "1"}}, 1, 1},
      {{{"TENSOR_CPU_LIMIT_MILLICORES", "2000"}}, 2, 2},
      {{{"TENSOR_CPU_LIMIT_MILLICORES", "2001"}}, 3, 3},
      {{{"TENSOR_CPU_LIMIT_MILLICORES", "64000"}}, 8, 8},
      {{{"TENSOR_CPU_LIMIT_MILLICORES", "0"}}, 8, 8},
      {{{"TENSOR_CPU_LIMIT_MILLICORES", "500"}, {"TF_NUM_INTRAOP_THREADS", "12"}}, 1, 12},
      {{{"TF_NUM_INTEROP_THREADS", "2"}}, 2, 8},
  }));
  const auto settings = read(variables);
  CHECK(settings.inter_op_threads == inter);
  CHECK(settings.intra_op_threads == intra);
}

TEST_CASE("kernels cut their work into 16 parts, or one for each thread beyond that") {
  const auto [variables, cpus, threads, parts] = GENERATE(table<Variables, int, int, int>({
      {{}, 1, 1, 16},
      {{}, 16, 16, 16},
      {{}, 48, 48, 48},
      {{{"TF_NUM_INTRAOP_THREADS", "0"}}, 2, 2, 16},
      {{{"TENSOR_KERNEL_PARTS", "64"}}, 48, 48, 64},
      {{{"TENSOR_KERNEL_PARTS", "4"}}, 48, 4, 4},
  }));
  const auto settings = read(variables, cpus);
  CHECK(settings.intra_op_threads == threads);
  CHECK(settings.kernel_parts == parts);
}

TEST_CASE("a bad variable is named with its fault") {
  const auto [variables, message] = GENERATE(table<Variables, std::string>({
      {{{"TENSOR_SERVER_DEF", "{"}}, "TENSOR_SERVER_DEF is not a ServerDef"},
      {{{"TENSOR_SERVER_DEF", R"({"jobNmae":"a"})"}}, "jobNmae"},
      {{{"TENSOR_SERVER_DEF", R"({"jobName":"a"})"}}, "no address for /job:a/task:0"},
      {{{"TENSOR_SERVER_DEF", server_def("host")}}, "needs a port"},
      {{{"TENSOR_SERVER_DEF", server_def("host:70000")}}, "needs a port"},
      {{{"TENSOR_SERVER_DEF", server_def("host:1")}, {"TENSOR_JOBS", "gpu"}}, "\"gpu-3.\""},
      {{{"TENSOR_CPU_LIMIT_MILLICORES", "500m"}}, "TENSOR_CPU_LIMIT_MILLICORES must be a whole"},
      {{{"TENSOR_KERNEL_PARTS", "0"}}, "TENSOR_KERNEL_PARTS must be from 1 to 1024"},
      {{{"TENSOR_TF32", "yes"}}, "TENSOR_TF32 must be a whole"},
  }));
  CHECK_THROWS_WITH(read(variables), Catch::Matchers::ContainsSubstring(message));
}

TEST_CASE("the port comes from the task's own address") {
  CHECK(read({{"TENSOR_SERVER_DEF", server_def("[fd00::1]:4000")}}).port == 4000);
}

TEST_CASE("the priming request names every possible task, and one leader") {
  const auto [jobs, count, leader] = GENERATE(table<std::string, int, std::string>({
      {"ps,worker,gpu", 3, "/job:worker/replica:0/task:0"},
      {"ps,gpu", 2, "/job:gpu/replica:0/task:0"},
      {"ps", 2, "/job:gpu/replica:0/task:0"},
  }));
  CreateContextRequest request;
  proto::ServerDef primed;
  ServerDefSuffix suffix;
  REQUIRE(request.ParseFromString(read({{"TENSOR_JOBS", jobs}}).priming_request));
  REQUIRE(primed.ParseFromString(request.server_def()));
  REQUIRE(suffix.ParseFromString(request.server_def()));
  CHECK(suffix.default_session_config().experimental().collective_group_leader() == leader);
  CHECK(primed.task_index() == 3);
  REQUIRE(primed.cluster().job_size() == count);
  for (const auto& job : primed.cluster().job()) {
    CHECK(job.tasks_size() == 4000);
    CHECK(job.tasks().at(3999) == job.name() + "-3999.demo.ml.svc:2222");
  }
}

TEST_CASE("a worker is idle only from the end of its last request") {
  const Activity::Clock::time_point start;
  Activity activity(start);
  CHECK(activity.read(start + 2s).idle == 2s);
  activity.begin();
  activity.begin();
  activity.end(1, start + 3s);
  CHECK(activity.read(start + 60s).idle == 0s);
  CHECK(activity.read(start + 60s).in_flight == 1);
  activity.end(1, start + 61s);
  CHECK(activity.read(start + 65s).idle == 4s);
  CHECK(activity.read(start + 65s).total == 2);
}

TEST_CASE("a task of another site is reached through our gateway") {
  const TlsSettings tls{"", "east", "demo-gateway.ml.svc:8080"};
  CHECK(tls.route_to("dns:///10.0.0.2:2222") == Route{"dns:///10.0.0.2:2222"});
  CHECK(tls.route_to("dns:///v6-fd00--2.east.site:2222") == Route{"dns:///[fd00::2]:2222"});
  CHECK(tls.route_to("dns:///v4-10-0-0-2.west.site:2222") ==
        Route{"dns:///demo-gateway.ml.svc:8080", "p2222.v4-10-0-0-2.west.site"});
}

TEST_CASE("liveness checks are not work") {
  CHECK(is_work("/tensorflow.eager.EagerService/Enqueue"));
  CHECK(is_work("/tensorflow.WorkerService/RecvTensor"));
  CHECK_FALSE(is_work("/tensorflow.eager.EagerService/KeepAlive"));
  CHECK_FALSE(is_work("/tensorflow.WorkerService/GetStatus"));
  CHECK_FALSE(is_work("/tensor.Ops/Record"));
  CHECK_FALSE(is_work("/grpc.health.v1.Health/Check"));
}

}  // namespace
}  // namespace tensor::worker
