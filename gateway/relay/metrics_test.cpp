#include "gateway/relay/metrics.hpp"

#include <catch2/catch_test_macros.hpp>

#include "lib/support/json.hpp"

namespace tensor::gateway {
namespace {

TEST_CASE("a report of the wrong types is taken as empty, and names stay text in metrics") {
  const Time now(std::chrono::days(20'000));
  Activity activity;
  activity.note("a", parse_json(R"({"who": {"user": "a\"} 1\nevil{", "host": 5}, "age": -4,
    "trainings": [7, {"id": 3, "epoch": "x", "step": -100, "logs": {"loss": null, "a": []}}]})"),
                now);
  const auto text = metrics_text(activity, now);
  CHECK(text.find(R"(claimed_user="a\"} 1\nevil{",claimed_host="")") != std::string::npos);
  CHECK(text.find("\nevil") == std::string::npos);
  CHECK(text.find("training_epoch") == std::string::npos);
  CHECK(activity.json(now, true)[0]["trainings"][1]["logs"]["loss"].is_null());
}

}  // namespace
}  // namespace tensor::gateway
