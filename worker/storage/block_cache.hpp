// BlockCache keeps pieces of objects in RAM, up to a limit, and drops the least recently used
// first. Readers that want one block at once share one fetch. It is thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

namespace tensor::worker {

// Holds memory that goes back to the system as soon as it is freed, as the heap's would not.
class Block {
 public:
  explicit Block(std::size_t size);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  std::span<char> bytes;
};

struct CacheCounts {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t fetched_bytes = 0;
  std::uint64_t held_bytes = 0;
};

class BlockCache {
 public:
  struct Key {
    std::string version;  // This names an object with its ETag, so versions never mix.
    std::uint64_t offset = 0;
    auto operator<=>(const Key&) const = default;
  };
  using Fetch = std::function<void(std::span<char>)>;

  explicit BlockCache(std::size_t limit) : limit_(limit) {}

  [[nodiscard]] std::size_t limit() const { return limit_; }

  // Returns the block, after `fetch` has filled it if need be. A failure is passed on, not kept.
  std::shared_ptr<const Block> get(const Key& key, std::size_t size, const Fetch& fetch);
  // Starts to fetch a block that is absent, unless too many such fetches are under way.
  void prefetch(const Key& key, std::size_t size, Fetch fetch);

  [[nodiscard]] CacheCounts counts();

 private:
  using Pending = std::shared_future<std::shared_ptr<const Block>>;
  using Promise = std::promise<std::shared_ptr<const Block>>;
  struct Entry {
    Pending block;
    std::size_t cost = 0;
    std::list<Key>::iterator place;
    std::uint64_t serial = 0;
    bool unread = false;  // It was prefetched, so its first read is no hit.
  };

  Entry& add(const Key& key, std::size_t size, Promise& promise);
  void fill(const Key& key, std::uint64_t serial, std::size_t size, const Fetch& fetch,
            Promise& promise);
  void drop(std::map<Key, Entry>::iterator entry);

  std::size_t limit_;
  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::list<Key> by_use_;  // The most recent comes first.
  CacheCounts counts_;
  std::uint64_t serial_ = 0;
  int prefetching_ = 0;
};

}  // namespace tensor::worker
