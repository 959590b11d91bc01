#include "worker/storage/block_cache.hpp"

#include <algorithm>
#include <utility>

#include <sys/mman.h>

#include "lib/support/parallel.hpp"

namespace tensor::worker {
namespace {

constexpr int max_prefetches = 4;
// A tiny block still takes a page, its key and one of the process's limited mappings.
constexpr std::size_t least_cost = std::size_t{16} * 1024;

// The last freed block, for reuse. A full cache drops one for each it adds, and new ones cost more.
std::mutex spare_mutex;
std::span<char> spare;

}  // namespace

Block::Block(std::size_t size) {
  if (const std::lock_guard lock(spare_mutex); spare.size() == size) {
    bytes = std::exchange(spare, {});
    return;
  }
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  madvise(start, size, MADV_HUGEPAGE);
  madvise(start, size, MADV_POPULATE_WRITE);  // One call costs far less than a fault for each page.
  bytes = {static_cast<char*>(start), size};
}

Block::~Block() {
  {
    const std::lock_guard lock(spare_mutex);
    std::swap(spare, bytes);
  }
  if (!bytes.empty()) munmap(bytes.data(), bytes.size());
}

std::shared_ptr<const Block> BlockCache::get(const Key& key, std::size_t size, const Fetch& fetch) {
  std::unique_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) {
    auto& entry = found->second;
    by_use_.splice(by_use_.begin(), by_use_, entry.place);
    ++(std::exchange(entry.unread, false) ? counts_.misses : counts_.hits);
    const auto block = entry.block;
    lock.unlock();
    return block.get();
  }
  ++counts_.misses;
  Promise promise;
  const auto entry = add(key, size, promise);
  lock.unlock();
  fill(key, entry.serial, size, fetch, promise);
  return entry.block.get();
}

void BlockCache::prefetch(const Key& key, std::size_t size, Fetch fetch) {
  const std::lock_guard lock(mutex_);
  if (entries_.contains(key) || prefetching_ >= max_prefetches) return;
  const auto promise = std::make_shared<Promise>();
  auto& entry = add(key, size, *promise);
  entry.unread = true;
  ++prefetching_;
  in_spare_thread([this, key, size, promise, serial = entry.serial, fetch = std::move(fetch)] {
    fill(key, serial, size, fetch, *promise);
    *promise = {};  // Or the idle thread could keep the block alive.
    const std::lock_guard done(mutex_);
    --prefetching_;
  });
}

CacheCounts BlockCache::counts() {
  const std::lock_guard lock(mutex_);
  return counts_;
}

// Adds an entry, and makes room before its fetch, so that blocks under way count against the limit.
BlockCache::Entry& BlockCache::add(const Key& key, std::size_t size, Promise& promise) {
  const auto cost = std::max(size, least_cost);
  while (!by_use_.empty() && counts_.held_bytes + cost > limit_)
    drop(entries_.find(by_use_.back()));
  counts_.held_bytes += cost;
  return entries_[key] = {promise.get_future().share(), cost, by_use_.insert(by_use_.begin(), key),
                          ++serial_};
}

void BlockCache::fill(const Key& key, std::uint64_t serial, std::size_t size, const Fetch& fetch,
                      Promise& promise) {
  try {
    auto block = std::make_shared<Block>(size);
    fetch(block->bytes);
    const std::lock_guard lock(mutex_);
    counts_.fetched_bytes += size;
    promise.set_value(std::move(block));
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found != entries_.end() && found->second.serial == serial) drop(found);
    promise.set_exception(std::current_exception());
  }
}

void BlockCache::drop(std::map<Key, Entry>::iterator entry) {
  counts_.held_bytes -= entry->second.cost;
  by_use_.erase(entry->second.place);
  entries_.erase(entry);
}

}  // namespace tensor::worker
