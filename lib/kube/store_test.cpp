#include "lib/kube/store.hpp"

#include <deque>
#include <random>

#include <catch2/catch_test_macros.hpp>

namespace tensor::kube {
namespace {

struct Thing {
  Meta meta;
};
using Things = Store<Thing>;

Things::Pointer thing(const std::string& name, const std::string& uid, std::uint64_t version) {
  return std::make_shared<Thing>(
      Meta{.key = {"ns", name}, .uid = uid, .version = version, .owner_uid = "owner"});
}

TEST_CASE("a late event does not undo our own write") {
  Things store;
  store.written(thing("a", "1", 5));
  CHECK(store.watched(thing("a", "1", 4), false).empty());
  CHECK(store.get({"ns", "a"})->meta.version == 5);
}

TEST_CASE("a late reply does not revive what the watch saw deleted") {
  Things store;
  store.watched(thing("a", "1", 6), true);
  store.written(thing("a", "1", 5));
  CHECK(store.all().empty());
}

TEST_CASE("only the version that we hold is an echo") {
  Things store;
  CHECK_FALSE(store.echoed({"ns", "a"}, 5));
  store.written(thing("a", "1", 5));
  CHECK(store.echoed({"ns", "a"}, 5));
  CHECK_FALSE(store.echoed({"ns", "a"}, 6));
}

TEST_CASE("a list reports what vanished, and spares what we wrote meanwhile") {
  Things store;
  store.watched(thing("vanished", "1", 1), false);
  store.begin_list();
  store.written(thing("new", "2", 9));
  const auto changes = store.listed({}, 8);
  REQUIRE(changes.size() == 1);
  CHECK(changes[0]->meta.key.name == "vanished");
  CHECK(store.get({"ns", "new"}));
}

TEST_CASE("a list wins after the server went back in time") {
  Things store;
  store.written(thing("a", "1", 900));
  store.begin_list();
  store.listed({thing("a", "1", 3)}, 4);
  CHECK(store.get({"ns", "a"})->meta.version == 3);
}

TEST_CASE("however the watch lags, the only writer sees the truth") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Things store;
    std::map<std::string, Things::Pointer> server;
    std::deque<std::pair<Things::Pointer, bool>> in_transit;
    for (std::uint64_t version = 1; version < 100; ++version) {
      const auto name = std::to_string(random() % 3);
      const auto uid = server.contains(name) ? server[name]->meta.uid : std::to_string(version);
      const auto roll = random() % 10;
      if (roll < 3) {
        store.written(server[name] = thing(name, uid, version));
        in_transit.emplace_back(server[name], false);
      } else if (roll < 5 && server.erase(name) > 0) {
        store.removed({"ns", name}, uid);
        in_transit.emplace_back(thing(name, uid, version), true);
      } else if (roll == 5) {
        std::vector<Things::Pointer> listed;
        listed.reserve(server.size());
        for (const auto& entry : server) listed.push_back(entry.second);
        store.begin_list();
        store.listed(listed, version);
        in_transit.clear();
      } else if (!in_transit.empty()) {
        const auto& [object, deleted] = in_transit.front();
        if (deleted || !store.echoed(object->meta.key, object->meta.version)) {
          store.watched(object, deleted);
        }
        in_transit.pop_front();
      }
      std::map<std::string, Things::Pointer> seen;
      for (const auto& object : store.owned_by("owner")) seen[object->meta.key.name] = object;
      REQUIRE((seen == server));
    }
  }
}

}  // namespace
}  // namespace tensor::kube
