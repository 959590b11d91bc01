// ObjectStore is the few calls of S3 that the filesystem needs. AWS's SDK stands behind it, in a
// library of its own that is loaded at the first s3:// path, so that other workers start no slower.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <tensorflow/c/tf_status.h>

namespace tensor::worker {

struct StorageError : std::runtime_error {
  StorageError(TF_Code kind, const std::string& cause) : std::runtime_error(cause), code(kind) {}
  TF_Code code;
};

struct ObjectName {
  std::string bucket;
  std::string key;
  bool operator==(const ObjectName&) const = default;
};

struct ObjectInfo {
  std::uint64_t size = 0;
  std::string etag;
  std::int64_t modified_ms = 0;
};

struct Upload {
  ObjectName name;
  std::string id;
  std::vector<std::string> etags;  // These are the parts so far.
};

// Each call is thread-safe, retries what AWS says to retry, and then throws StorageError.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  virtual ObjectInfo head(const ObjectName& name) = 0;
  // Fills the buffer, and fails if the object no longer has this ETag.
  virtual void read(const ObjectName& name, const std::string& etag, std::uint64_t offset,
                    std::span<char> buffer) = 0;
  // Returns keys that start with this one. Unless `deep`, those below a further slash come as one,
  // which ends in that slash.
  virtual std::vector<std::string> list(const ObjectName& prefix, bool deep,
                                        std::optional<int> limit) = 0;
  virtual void put(const ObjectName& name, std::span<const char> bytes) = 0;
  virtual void copy(const ObjectName& from, const ObjectName& to) = 0;
  virtual void remove(const ObjectName& name) = 0;

  virtual Upload begin_upload(const ObjectName& name) = 0;
  virtual void add_part(Upload& upload, std::span<const char> bytes) = 0;
  virtual void complete(const Upload& upload) = 0;
  // This tries once, and throws nothing.
  virtual void abort(const Upload& upload) = 0;
};

}  // namespace tensor::worker

// The library exports this. It reads AWS's usual variables and files.
extern "C" tensor::worker::ObjectStore* tensor_make_s3_store();
