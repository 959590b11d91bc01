// The cache, and the files made of objects, over a store in memory that can be told to fail.

#include <random>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "worker/storage/buckets.hpp"

namespace tensor::worker {
namespace {

constexpr std::size_t mib = 1U << 20U;
using Names = std::vector<std::string>;

struct MemoryStore final : ObjectStore {
  std::map<std::string, std::string> objects;
  std::map<std::string, std::string> uploads;
  int parts_allowed = 100;

  ObjectInfo head(const ObjectName& name) override {
    if (!objects.contains(name.key)) throw StorageError(TF_NOT_FOUND, "");
    const auto& bytes = objects.at(name.key);
    return {bytes.size(), bytes.substr(0, 8)};
  }
  void read(const ObjectName& name, const std::string& etag, std::uint64_t offset,
            std::span<char> buffer) override {
    if (head(name).etag != etag) throw StorageError(TF_FAILED_PRECONDITION, "changed");
    objects.at(name.key).copy(buffer.data(), buffer.size(), offset);
  }
  Names list(const ObjectName& prefix, bool deep, std::optional<int>) override {
    Names keys;
    for (const auto& [key, bytes] : objects) {
      const auto slash = deep ? key.npos : key.find('/', prefix.key.size());
      if (key.starts_with(prefix.key))
        keys.push_back(slash == key.npos ? key : key.substr(0, slash + 1));
    }
    return keys;
  }
  void put(const ObjectName& name, std::span<const char> bytes) override {
    objects[name.key] = {bytes.begin(), bytes.end()};
  }
  void copy(const ObjectName& from, const ObjectName& to) override {
    objects[to.key] = objects.at(from.key);
  }
  void remove(const ObjectName& name) override { objects.erase(name.key); }
  Upload begin_upload(const ObjectName& name) override { return {name, name.key}; }
  void add_part(Upload& upload, std::span<const char> bytes) override {
    if (parts_allowed-- == 0) throw StorageError(TF_UNKNOWN, "full");
    uploads[upload.id].append(bytes.data(), bytes.size());
  }
  void complete(const Upload& upload) override { objects.insert(uploads.extract(upload.id)); }
  void abort(const Upload& upload) override { uploads.erase(upload.id); }
};

std::string noise(std::size_t size) {
  std::minstd_rand random(size);
  std::string bytes(size, 0);
  for (std::size_t at = 0; at < size; at += 61) bytes[at] = static_cast<char>(random());
  return bytes;
}

TEST_CASE("the cache drops the least recently used block, and keeps no failure") {
  BlockCache cache(2 * mib);
  std::string fetched;
  for (const char name : std::string("abacba")) {
    cache.get({{name}}, mib, [&](auto) { fetched += name; });
  }
  CHECK(fetched == "abcba");
  CHECK_THROWS(cache.get({"x"}, mib, [](auto) { throw std::runtime_error(""); }));
  CHECK(cache.get({"x"}, mib, [](auto block) { block[0] = 'x'; })->bytes[0] == 'x');
  CHECK(cache.counts().hits == 1);
  CHECK(cache.counts().held_bytes == 2 * mib);
}

TEST_CASE("readers that want one block share one fetch") {
  BlockCache cache(mib);
  std::atomic<int> fetches = 0;
  {
    std::vector<std::jthread> readers(8);
    for (auto& reader : readers) {
      reader = std::jthread([&] {
        cache.get({"a"}, 1, [&](auto) {
          ++fetches;
          while (cache.counts().hits + cache.counts().misses < 8) std::this_thread::yield();
        });
      });
    }
  }
  CHECK(fetches == 1);
}

TEST_CASE("any range reads as it was written, whatever the cache's size") {
  // Prefetches may outlive the test.
  auto& store = *new MemoryStore;
  auto& cache = *new BlockCache(GENERATE(0, 4, 9, 64) * mib);
  Buckets buckets(store, cache);
  const auto bytes = noise(GENERATE(0, 5, 8 * mib, 17 * mib + 3));
  const auto writer = buckets.create("s3://b/k");
  writer->append(std::span(bytes).first(bytes.size() / 3));
  writer->append(std::span(bytes).subspan(bytes.size() / 3));
  writer->close();
  const auto reader = buckets.open("s3://b/k");
  std::mt19937 random(1);
  for (int round = 0; round < 12; ++round) {
    const auto offset = random() % (bytes.size() + 2);
    std::string found(random() % (6 * mib), 0);
    const auto expected = bytes.substr(std::min(offset, bytes.size()), found.size());
    found.resize(reader->read(offset, found));
    REQUIRE((found == expected));
    REQUIRE(cache.counts().held_bytes <= cache.limit());
  }
}

TEST_CASE("a failed write leaves neither an object nor an upload") {
  MemoryStore store;
  store.parts_allowed = 1;
  {
    ObjectWriter writer(store, {"b", "k"});
    CHECK_THROWS(writer.append(noise(20 * mib)));
    CHECK_THROWS(writer.close());
  }
  CHECK((store.objects.empty() && store.uploads.empty()));
}

TEST_CASE("parts have one size up to 70 GiB, and an object may have 500") {
  std::uint64_t total = 0;
  for (std::size_t part = 0; part < 10'000; ++part) {
    if (total < std::uint64_t{70} << 30U) REQUIRE(part_bytes(part) == 8 * mib);
    total += part_bytes(part);
  }
  CHECK(total > std::uint64_t{500} << 30U);
}

TEST_CASE("a key is read as a path on a disk is") {
  for (const char* url : {"s3://b/a/c", "s3://b//a///c", "s3://b/a/./c", "s3://b/../a/x/../c"}) {
    CHECK(parse_object_url(url).key == "a/c");
  }
  CHECK(parse_object_url("s3://b/a//").key == "a/");
  CHECK(parse_object_url("s3://b//").key.empty());
  MemoryStore store;
  BlockCache cache(0);
  store.objects["a/c"] = "kept";
  Buckets(store, cache).rename("s3://b/a//c", "s3://b/a/c");
  CHECK(store.objects["a/c"] == "kept");
}

TEST_CASE("keys are globbed as files and folders are") {
  MemoryStore store;
  BlockCache cache(0);
  for (const char* key : {"a/", "a/1.tf", "a/2.tf", "a/b/3.tf", "ab", "c/b/4.tf"})
    store.objects[key];
  const auto [pattern, expected] = GENERATE(table<std::string, Names>({
      {"a/*", {"a/1.tf", "a/2.tf", "a/b"}},
      {"a/[2-9].t?", {"a/2.tf"}},
      {"a*", {"a", "ab"}},
      {"*/b/*.tf", {"a/b/3.tf", "c/b/4.tf"}},
      {"*/b", {"a/b", "c/b"}},
      {"a/1.tf", {"a/1.tf"}},
      {"z*", {}},
  }));
  auto found = Buckets(store, cache).glob("s3://b/" + pattern);
  for (auto& url : found) url.erase(0, 7);
  CHECK(found == expected);
  CHECK(Buckets(store, cache).children("s3://b/a") == Names{"1.tf", "2.tf", "b"});
}

}  // namespace
}  // namespace tensor::worker
