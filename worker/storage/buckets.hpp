// Makes an object store look like files and folders. A folder is whatever keys start with its name
// and a slash. Every call takes s3:// URLs, is thread-safe, and throws StorageError.
#pragma once

#include <atomic>

#include "worker/storage/block_cache.hpp"
#include "worker/storage/object_store.hpp"

namespace tensor::worker {

inline constexpr std::size_t block_bytes = std::size_t{4} << 20U;

// Returns the size of an upload's part. R2 needs equal parts and S3 at most 10,000, so few grow.
[[nodiscard]] std::size_t part_bytes(std::size_t parts_before);

[[nodiscard]] ObjectName parse_object_url(std::string_view url);

// Reads one version of an object: the one that was there when it was opened.
class ObjectReader {
 public:
  ObjectReader(ObjectStore& store, BlockCache& cache, ObjectName name, ObjectInfo info);

  // Returns fewer bytes than the buffer holds only at the end.
  std::size_t read(std::uint64_t offset, std::span<char> buffer);

  const ObjectInfo info;

 private:
  [[nodiscard]] std::size_t size_at(std::uint64_t start) const;
  [[nodiscard]] BlockCache::Fetch fetch_at(std::uint64_t start) const;

  ObjectStore& store_;
  BlockCache& cache_;
  ObjectName name_;
  std::string version_;
  std::atomic<std::uint64_t> next_ = 0;  // A read from here is sequential.
};

// Writes one object, which appears only when `close` succeeds. It is not thread-safe.
class ObjectWriter {
 public:
  ObjectWriter(ObjectStore& store, ObjectName name) : store_(store), name_(std::move(name)) {}
  ObjectWriter(const ObjectWriter&) = delete;
  ObjectWriter& operator=(const ObjectWriter&) = delete;
  ~ObjectWriter();

  void append(std::span<const char> bytes);
  void append(ObjectReader& source);
  void close();
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool is_closed() const { return closed_; }

 private:
  void guarded(const std::function<void()>& work);
  void send_part();

  ObjectStore& store_;
  ObjectName name_;
  std::string buffer_;
  std::optional<Upload> upload_;
  std::uint64_t size_ = 0;
  std::exception_ptr failure_;
  bool closed_ = false;
};

class Buckets {
 public:
  Buckets(ObjectStore& store, BlockCache& cache) : store_(store), cache_(cache) {}

  // Returns nothing for a folder.
  [[nodiscard]] std::optional<ObjectInfo> stat(const std::string& url);
  [[nodiscard]] std::unique_ptr<ObjectReader> open(const std::string& url);
  [[nodiscard]] std::unique_ptr<ObjectWriter> create(const std::string& url);
  [[nodiscard]] std::vector<std::string> children(const std::string& url);
  [[nodiscard]] std::vector<std::string> glob(const std::string& pattern);

  void copy(const std::string& from, const std::string& to);
  void rename(const std::string& from, const std::string& to);
  void remove(const std::string& url);
  void remove_folder(const std::string& url, bool with_contents);

 private:
  ObjectStore& store_;
  BlockCache& cache_;
};

}  // namespace tensor::worker
