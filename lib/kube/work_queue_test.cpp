#include "lib/kube/work_queue.hpp"

#include <catch2/catch_test_macros.hpp>

namespace tensor::kube {
namespace {

const Key a{"ns", "a"};
const Key b{"ns", "b"};
constexpr WorkQueue::Instant start;

TEST_CASE("a key waits once, until its earliest time") {
  WorkQueue queue;
  queue.add(a, start + Seconds(9));
  queue.add(a, start + Seconds(2));
  queue.add(a, start + Seconds(5));
  CHECK_FALSE(queue.take(start + Seconds(1)));
  CHECK(queue.take(start + Seconds(2)) == a);
  queue.succeeded(a);
  CHECK_FALSE(queue.next_due());
}

TEST_CASE("a key that is added first passes those that wait, but never runs twice at once") {
  WorkQueue queue;
  const auto now = start + Seconds(1);
  queue.add(a, start);
  queue.add(b, start + Seconds(9));
  queue.add_first(b, now);
  queue.add_first(b, now);
  REQUIRE(queue.take(now) == b);
  queue.add_first(b, now);
  CHECK(queue.count_due(now) == 1);
  queue.succeeded(b);
  REQUIRE(queue.take(now) == b);
  queue.add(b, now);
  queue.succeeded(b);
  CHECK(queue.take(now) == a);
  CHECK(queue.take(now) == b);
  CHECK_FALSE(queue.take(now));
}

TEST_CASE("a key that is added while it is reconciled is reconciled again") {
  WorkQueue queue;
  queue.add(a, start);
  REQUIRE(queue.take(start) == a);
  queue.add(a, start);
  queue.add(b, start);
  CHECK(queue.take(start) == b);
  CHECK_FALSE(queue.take(start));
  queue.succeeded(a);
  CHECK(queue.take(start) == a);
}

TEST_CASE("failures back off up to a limit, until a success") {
  WorkQueue queue;
  const auto pause_after_failure = [&] {
    queue.add(a, start);
    REQUIRE(queue.take(start) == a);
    queue.failed(a, start);
    return *queue.next_due() - start;
  };
  CHECK(pause_after_failure() == Duration(50));
  CHECK(pause_after_failure() == Duration(100));
  for (int i = 0; i < 100; ++i) pause_after_failure();
  CHECK(pause_after_failure() == Seconds(30));
  REQUIRE(queue.take(start + Seconds(30)) == a);
  queue.succeeded(a);
  CHECK(pause_after_failure() == Duration(50));
}

}  // namespace
}  // namespace tensor::kube
