#include "worker/storage/buckets.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include <fnmatch.h>

#include "lib/support/parallel.hpp"

namespace tensor::worker {
namespace {

constexpr std::string_view scheme = "s3://";
constexpr std::size_t blocks_ahead = 3;
// The largest copy left to the server, whose silence during a longer one would look like a stall.
constexpr std::uint64_t largest_copy_on_server = std::uint64_t{128} << 20U;

ObjectName folder_of(ObjectName name) {
  if (!name.key.empty() && !name.key.ends_with('/')) name.key += '/';
  return name;
}

ObjectName file_at(const std::string& url) {
  auto name = parse_object_url(url);
  if (name.key.empty() || name.key.ends_with('/')) {
    throw StorageError(TF_FAILED_PRECONDITION, "it names a folder");
  }
  return name;
}

}  // namespace

std::size_t part_bytes(std::size_t parts_before) {
  constexpr std::size_t equal_parts = 9000;
  const auto doublings = parts_before < equal_parts ? 0 : 1 + (parts_before - equal_parts) / 125;
  return std::size_t{8} << (20 + std::min<std::size_t>(doublings, 9));
}

ObjectName parse_object_url(std::string_view url) {
  const auto rest = url.substr(std::min(url.size(), scheme.size()));
  const auto slash = rest.find('/');
  // As on a disk, a//b and a/./b are a/b. The SDK would make them so in some requests alone.
  const auto path = std::filesystem::path(slash == rest.npos ? "/" : rest.substr(slash));
  ObjectName name{std::string(rest.substr(0, slash)), path.lexically_normal().relative_path()};
  if (name.bucket.empty() || name.bucket.find_first_of("*?[:@") != name.bucket.npos) {
    throw StorageError(TF_INVALID_ARGUMENT, "expected s3://BUCKET/KEY");
  }
  return name;
}

ObjectReader::ObjectReader(ObjectStore& store, BlockCache& cache, ObjectName name, ObjectInfo found)
    : info(std::move(found)),
      store_(store),
      cache_(cache),
      name_(std::move(name)),
      version_(info.etag + " " + std::to_string(info.size) + " " +
               std::to_string(info.modified_ms) + " " + name_.bucket + "/" + name_.key) {}

std::size_t ObjectReader::read(std::uint64_t offset, std::span<char> buffer) {
  if (offset >= info.size || buffer.empty()) return 0;
  buffer = buffer.first(std::min<std::uint64_t>(buffer.size(), info.size - offset));
  if (cache_.limit() < block_bytes) {
    store_.read(name_, info.etag, offset, buffer);
    return buffer.size();
  }
  // Reading ahead in a small cache would push out the very blocks that are being read.
  const bool sequential = next_.exchange(offset + buffer.size()) == offset;
  const auto most_ahead = std::min(blocks_ahead, cache_.limit() / block_bytes / 8);
  for (auto rest = buffer; !rest.empty();) {
    const auto start = offset - offset % block_bytes;
    const bool reads_on = (sequential && offset > 0) || rest.size() > block_bytes;
    for (std::size_t ahead = 1; reads_on && ahead <= most_ahead; ++ahead) {
      const auto later = start + ahead * block_bytes;
      if (later < info.size) cache_.prefetch({version_, later}, size_at(later), fetch_at(later));
    }
    const auto block = cache_.get({version_, start}, size_at(start), fetch_at(start));
    const auto available = block->bytes.subspan(offset - start);
    const auto count = std::min(available.size(), rest.size());
    std::ranges::copy(available.first(count), rest.begin());
    rest = rest.subspan(count);
    offset += count;
  }
  return buffer.size();
}

std::size_t ObjectReader::size_at(std::uint64_t start) const {
  return std::min<std::uint64_t>(block_bytes, info.size - start);
}

// Returns what fetches a block. It holds copies, as a prefetch may outlive the reader.
BlockCache::Fetch ObjectReader::fetch_at(std::uint64_t start) const {
  return [&store = store_, name = name_, etag = info.etag, start](std::span<char> block) {
    store.read(name, etag, start, block);
  };
}

ObjectWriter::~ObjectWriter() {
  if (upload_) store_.abort(*upload_);
}

void ObjectWriter::append(std::span<const char> bytes) {
  if (closed_) throw StorageError(TF_FAILED_PRECONDITION, "it has been closed");
  guarded([&] {
    size_ += bytes.size();
    while (!bytes.empty()) {
      const auto room = [&] {
        return part_bytes(upload_ ? upload_->etags.size() : 0) - buffer_.size();
      };
      if (room() == 0) send_part();
      const auto count = std::min(bytes.size(), room());
      buffer_.append(bytes.data(), count);
      bytes = bytes.subspan(count);
    }
  });
}

void ObjectWriter::append(ObjectReader& source) {
  std::string piece(std::min<std::uint64_t>(block_bytes, source.info.size), 0);
  for (std::uint64_t offset = 0; offset < source.info.size; offset += piece.size()) {
    append(std::span(piece).first(source.read(offset, piece)));
  }
}

void ObjectWriter::close() {
  if (closed_) return;
  guarded([&] {
    if (!upload_) return store_.put(name_, buffer_);
    send_part();
    store_.complete(*upload_);
    upload_.reset();
  });
  closed_ = true;
}

// Runs a write, unless one has failed. TensorFlow closes even that file, which must not publish it.
void ObjectWriter::guarded(const std::function<void()>& work) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    work();
  } catch (const std::exception&) {
    failure_ = std::current_exception();
    throw;
  }
}

void ObjectWriter::send_part() {
  if (!upload_) upload_ = store_.begin_upload(name_);
  store_.add_part(*upload_, buffer_);
  buffer_.clear();
}

std::optional<ObjectInfo> Buckets::stat(const std::string& url) {
  const auto name = parse_object_url(url);
  StorageError failure(TF_NOT_FOUND, "there is no such object");
  try {
    if (!name.key.empty() && !name.key.ends_with('/')) return store_.head(name);
  } catch (const StorageError& error) {
    if (error.code != TF_NOT_FOUND && error.code != TF_PERMISSION_DENIED) throw;
    if (error.code != TF_NOT_FOUND) failure = {error.code, "access is denied (HTTP 403)"};
  }
  // A HEAD's refusal has no text, so this also brings out a wrong key or a missing bucket.
  if (!store_.list(folder_of(name), false, 1).empty() || name.key.empty()) return std::nullopt;
  throw StorageError(failure);
}

std::unique_ptr<ObjectReader> Buckets::open(const std::string& url) {
  auto info = stat(url);
  if (!info) throw StorageError(TF_FAILED_PRECONDITION, "it names a folder");
  return std::make_unique<ObjectReader>(store_, cache_, parse_object_url(url), *std::move(info));
}

std::unique_ptr<ObjectWriter> Buckets::create(const std::string& url) {
  return std::make_unique<ObjectWriter>(store_, file_at(url));
}

std::vector<std::string> Buckets::children(const std::string& url) {
  const auto folder = folder_of(parse_object_url(url));
  std::set<std::string> names;
  for (const auto& key : store_.list(folder, false, std::nullopt)) {
    const auto name = key.substr(std::min(key.size(), folder.key.size()));
    if (!name.empty()) names.insert(name.substr(0, name.find('/')));
  }
  return {names.begin(), names.end()};
}

std::vector<std::string> Buckets::glob(const std::string& pattern) {
  const auto [bucket, wanted] = parse_object_url(pattern);
  const auto fixed = wanted.substr(0, wanted.find_first_of("*?[\\"));
  const bool deep = wanted.find('/', fixed.size()) != wanted.npos;
  const auto depth = std::ranges::count(wanted, '/');
  std::set<std::string> urls;
  for (auto key : store_.list({bucket, fixed}, deep, std::nullopt)) {
    // A deeper key stands for the folder that holds it.
    while (std::ranges::count(key, '/') > depth) key.erase(key.rfind('/'));
    if (!key.ends_with('/') && fnmatch(wanted.c_str(), key.c_str(), FNM_PATHNAME) == 0) {
      urls.insert(std::string(scheme) + bucket + "/" + key);
    }
  }
  return {urls.begin(), urls.end()};
}

void Buckets::copy(const std::string& from, const std::string& to) {
  const auto source = open(from);
  if (source->info.size <= largest_copy_on_server) return store_.copy(file_at(from), file_at(to));
  const auto target = create(to);
  target->append(*source);
  target->close();
}

void Buckets::rename(const std::string& from, const std::string& to) {
  if (parse_object_url(from) == parse_object_url(to)) return static_cast<void>(stat(from));
  copy(from, to);
  store_.remove(file_at(from));
}

void Buckets::remove(const std::string& url) {
  if (!stat(url)) throw StorageError(TF_FAILED_PRECONDITION, "it names a folder");
  store_.remove(file_at(url));
}

void Buckets::remove_folder(const std::string& url, bool with_contents) {
  const auto name = parse_object_url(url);
  const auto folder = folder_of(name);
  auto keys = store_.list(folder, true, with_contents ? std::nullopt : std::optional(2));
  // Consoles mark a folder with an empty object of its own name.
  if (!with_contents && std::ranges::any_of(keys, [&](auto& key) { return key != folder.key; })) {
    throw StorageError(TF_FAILED_PRECONDITION, "the folder is not empty");
  }
  if (with_contents && keys.empty() && stat(url)) keys = {name.key};
  parallel_for(keys.size(), 8, [&](std::size_t i) { store_.remove({name.bucket, keys[i]}); });
}

}  // namespace tensor::worker
