#include "worker/storage/filesystem.hpp"

#include <filesystem>

#include <absl/status/status.h>
#include <dlfcn.h>
#include <tensorflow/c/tf_file_statistics.h>

#include "lib/support/logging.hpp"
#include "worker/patches/record_writes.hpp"
#include "worker/storage/buckets.hpp"

// libtensorflow ships without the interface's header. Its version 0 is tables of functions in a
// fixed order, of which a null one gets TensorFlow's default.
struct TF_FilesystemPluginInfo {
  struct Table {
    int abi = 0;
    int api = 0;
    std::size_t size = 0;
    void** functions = nullptr;
  };
  struct Scheme {
    char* name;
    Table filesystem, reader, writer, memory_region;
  };
  std::size_t count;
  Scheme* schemes;
  void* (*allocate)(std::size_t);
  void (*free)(void*);
};

namespace tensorflow::filesystem_registration {
absl::Status RegisterFilesystemPluginImpl(const TF_FilesystemPluginInfo* info);
}

namespace tensor::worker {
namespace {

BlockCache* cache = nullptr;

Buckets& buckets() {
  static Buckets* const loaded = [] {
    const auto path = std::filesystem::read_symlink("/proc/self/exe").replace_filename(S3_LIBRARY);
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) throw StorageError(TF_UNIMPLEMENTED, dlerror());
    const auto make =
        reinterpret_cast<decltype(&tensor_make_s3_store)>(dlsym(library, "tensor_make_s3_store"));
    return new Buckets(*make(), *cache);
  }();
  return *loaded;
}

template <class Work>
auto reporting(const std::string& url, TF_Status* status, const Work& work) -> decltype(work()) {
  TF_SetStatus(status, TF_OK, "");
  try {
    return work();
  } catch (const std::exception& error) {
    set_failure(status, url, error);
  }
  return decltype(work())();
}

// TensorFlow's handle of a file is a struct of one pointer, which is ours to set.
template <class T>
struct Handle {
  struct Open {
    std::string url;
    std::unique_ptr<T> file;
  }* open;

  static void release(Handle* handle) { delete handle->open; }
};
using Reader = Handle<ObjectReader>;
using Writer = Handle<ObjectWriter>;

std::int64_t read(const Reader* handle, std::uint64_t offset, std::size_t size, char* buffer,
                  TF_Status* status) {
  return reporting(handle->open->url, status, [&] {
    const auto count = handle->open->file->read(offset, {buffer, size});
    if (count < size) TF_SetStatus(status, TF_OUT_OF_RANGE, "the object has no more bytes");
    return static_cast<std::int64_t>(count);
  });
}

void append(const Writer* handle, const char* bytes, std::size_t size, TF_Status* status) {
  reporting(handle->open->url, status, [&] { handle->open->file->append({bytes, size}); });
}

std::int64_t tell(const Writer* handle, TF_Status* status) {
  return reporting("", status,
                   [&] { return static_cast<std::int64_t>(handle->open->file->size()); });
}

void close(const Writer* handle, TF_Status* status) {
  reporting(handle->open->url, status, [&] { handle->open->file->close(); });
}

// Closes a file that an op has dropped, as a disk's filesystem would.
void close_and_release(Writer* handle) {
  auto& [url, file] = *handle->open;
  try {
    if (!await_outcome(url, file)) file->close();
  } catch (const std::exception& error) {
    log::warning("a file was not written", {{"url", url}, {"error", error.what()}});
  }
  Writer::release(handle);
}

void open_to_read(void*, const char* url, Reader* handle, TF_Status* status) {
  reporting(url, status, [&] { handle->open = new Reader::Open{url, buckets().open(url)}; });
}

void open_to_write(void*, const char* url, Writer* handle, TF_Status* status) {
  reporting(url, status, [&] { handle->open = new Writer::Open{url, buckets().create(url)}; });
}

// Opens an object for appending by writing it anew, as an object cannot grow.
void open_to_append(void*, const char* url, Writer* handle, TF_Status* status) {
  reporting(url, status, [&] {
    auto file = buckets().create(url);
    std::unique_ptr<ObjectReader> old;
    try {
      old = buckets().open(url);
    } catch (const StorageError& error) {
      if (error.code != TF_NOT_FOUND) throw;
    }
    if (old) file->append(*old);
    handle->open = new Writer::Open{url, std::move(file)};
  });
}

// Does nothing to the bucket, where a folder exists once it holds an object.
void create_folder(void*, const char* url, TF_Status* status) {
  reporting(url, status, [&] { static_cast<void>(parse_object_url(url)); });
}

void remove_file(void*, const char* url, TF_Status* status) {
  reporting(url, status, [&] { buckets().remove(url); });
}

void remove_folder(void*, const char* url, TF_Status* status) {
  reporting(url, status, [&] { buckets().remove_folder(url, false); });
}

void remove_tree(void*, const char* url, std::uint64_t* files_left, std::uint64_t* folders_left,
                 TF_Status* status) {
  reporting(url, status, [&] { buckets().remove_folder(url, true); });
  *files_left = 0;
  *folders_left = TF_GetCode(status) == TF_OK ? 0 : 1;
}

void rename(void*, const char* from, const char* to, TF_Status* status) {
  reporting(std::string(from) + " to " + to, status, [&] { buckets().rename(from, to); });
}

void copy(void*, const char* from, const char* to, TF_Status* status) {
  reporting(std::string(from) + " to " + to, status, [&] { buckets().copy(from, to); });
}

void stat(void*, const char* url, TF_FileStatistics* statistics, TF_Status* status) {
  reporting(url, status, [&] {
    const auto found = buckets().stat(url);
    const auto info = found.value_or(ObjectInfo());
    *statistics = {static_cast<std::int64_t>(info.size), info.modified_ms * 1'000'000, !found};
  });
}

void exists(void*, const char* url, TF_Status* status) {
  TF_FileStatistics unused{};
  stat(nullptr, url, &unused, status);
}

template <std::vector<std::string> (Buckets::*find)(const std::string&)>
int list(void*, const char* url, char*** entries, TF_Status* status) {
  const auto names = reporting(url, status, [&] { return (buckets().*find)(url); });
  if (TF_GetCode(status) != TF_OK) return -1;
  *entries = static_cast<char**>(std::calloc(names.size() + 1, sizeof(char*)));
  for (std::size_t i = 0; i < names.size(); ++i) (*entries)[i] = strdup(names[i].c_str());
  return static_cast<int>(names.size());
}

// The default would drop the scheme and the bucket.
char* keep_name(void*, const char* url) { return strdup(url); }

void start(void*, TF_Status* status) { TF_SetStatus(status, TF_OK, ""); }
void stop(void*) {}

template <class... Functions>
TF_FilesystemPluginInfo::Table table(std::size_t places, Functions... functions) {
  auto** const start = static_cast<void**>(std::calloc(places, sizeof(void*)));
  auto** next = start;
  ((*next++ = reinterpret_cast<void*>(functions)), ...);
  return {.size = places * sizeof(void*), .functions = start};
}

}  // namespace

void register_s3(std::size_t cache_bytes) {
  cache = new BlockCache(cache_bytes);
  void* const none = nullptr;
  TF_FilesystemPluginInfo::Scheme scheme{
      strdup("s3"),
      table(33, start, stop, open_to_read, open_to_write, open_to_append, none, create_folder,
            create_folder, remove_file, remove_folder, remove_tree, rename, copy, exists, none,
            stat, none, none, keep_name, list<&Buckets::children>, list<&Buckets::glob>),
      table(2, Reader::release, read),
      table(6, close_and_release, append, tell, none, none, close),
      {}};
  // TensorFlow frees the tables, and the array that they are in.
  auto* schemes = static_cast<decltype(scheme)*>(std::malloc(sizeof scheme));
  *schemes = scheme;
  const TF_FilesystemPluginInfo info{1, schemes, std::malloc, std::free};
  const auto status = tensorflow::filesystem_registration::RegisterFilesystemPluginImpl(&info);
  if (absl::IsAlreadyExists(status)) return log::info("a plugin serves s3://");
  if (!status.ok()) throw std::runtime_error("cannot serve s3://: " + status.ToString());
}

void set_failure(TF_Status* status, const std::string& url, const std::exception& error) {
  const auto* ours = dynamic_cast<const StorageError*>(&error);
  TF_SetStatus(status, ours == nullptr ? TF_INTERNAL : ours->code,
               (url + ": " + error.what()).c_str());
}

CacheCounts block_cache_counts() { return cache->counts(); }

}  // namespace tensor::worker
