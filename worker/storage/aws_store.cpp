// Implements ObjectStore on AWS's SDK, which brings the credential chain, signing and retries.

#include <algorithm>
#include <cstdlib>
#include <random>

#include <aws/core/Aws.h>
#include <aws/core/client/RetryStrategy.h>
#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CopyObjectRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include "worker/storage/object_store.hpp"

namespace tensor::worker {
namespace {

namespace s3 = Aws::S3::Model;
using Aws::Http::HttpResponseCode;
using CoreError = Aws::Client::AWSError<Aws::Client::CoreErrors>;

constexpr long stall_ms = 5000;
constexpr std::size_t room_for_an_error = 8192;

bool mentions(const auto& error, const char* text) {
  return error.GetMessage().find(text) != std::string::npos;
}

bool has_stalled(const auto& error) { return mentions(error, "curlCode: 28"); }

// Retries what the SDK calls retryable for about half a minute. Its own three attempts end within
// seconds, which a server's restart outlasts.
class LongRetries final : public Aws::Client::RetryStrategy {
 public:
  bool ShouldRetry(const CoreError& error, long retries) const override {
    const bool is_untrusted = mentions(error, "curlCode: 60") || mentions(error, "curlCode: 77");
    if (single_attempt || is_untrusted || !error.ShouldRetry()) return false;
    if (retries == 0) stalls = 0;
    return has_stalled(error) ? ++stalls < 3 : retries < 15;
  }

  long CalculateDelayBeforeNextRetry(const CoreError&, long retries) const override {
    thread_local std::minstd_rand random(std::random_device{}());
    const long longest = std::min(100L << retries, 4000L);
    return std::uniform_int_distribution(longest / 2, longest)(random);
  }

  // A call makes all of its attempts on one thread.
  static inline thread_local bool single_attempt = false;
  static inline thread_local int stalls = 0;
};

// Throws the SDK's error, under a code that no client takes for the loss of the worker.
[[noreturn]] void fail(const Aws::S3::S3Error& error) {
  const auto status = error.GetResponseCode();
  if (has_stalled(error)) {
    throw StorageError(TF_DEADLINE_EXCEEDED, "the server stalled for 5 s, three times");
  }
  if (status == HttpResponseCode::PRECONDITION_FAILED) {
    throw StorageError(TF_FAILED_PRECONDITION, "the object changed while it was being read");
  }
  auto cause = error.GetExceptionName();
  cause += (cause.empty() ? "" : ": ") + error.GetMessage();
  if (static_cast<int>(status) >= 300) {
    cause += " (HTTP " + std::to_string(static_cast<int>(status)) + ")";
  }
  if (status == HttpResponseCode::MOVED_PERMANENTLY) cause += "; is AWS_REGION the bucket's?";
  const bool denied =
      status == HttpResponseCode::FORBIDDEN || status == HttpResponseCode::UNAUTHORIZED;
  throw StorageError(status == HttpResponseCode::NOT_FOUND ? TF_NOT_FOUND
                     : denied                              ? TF_PERMISSION_DENIED
                                                           : TF_UNKNOWN,
                     cause);
}

auto result_of(auto outcome) {
  if (!outcome.IsSuccess()) fail(outcome.GetError());
  return outcome.GetResultWithOwnership();
}

template <class Request>
Request about(const ObjectName& name) {
  Request request;
  request.SetBucket(name.bucket);
  request.SetKey(name.key);
  return request;
}

// Lets the SDK read or write our memory in place.
struct InPlace : Aws::Utils::Stream::PreallocatedStreamBuf, Aws::IOStream {
  explicit InPlace(std::span<const char> bytes)
      : PreallocatedStreamBuf(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())),
                              bytes.size()),
        Aws::IOStream(this) {}
};

// Sets a body with its MD5, as a bucket with Object Lock needs a checksum, and all know this one.
void set_body(auto& request, std::span<const char> bytes) {
  using Aws::Utils::HashingUtils;
  InPlace hashed(bytes);
  request.SetContentMD5(HashingUtils::Base64Encode(HashingUtils::CalculateMD5(hashed)));
  request.SetBody(std::make_shared<InPlace>(bytes));
}

std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

Aws::S3::S3ClientConfiguration configuration() {
  // Off AWS, asking the metadata service for the region would only cost time.
  Aws::S3::S3ClientConfiguration config({.shouldDisableIMDS = true});
  config.disableIMDS = config.credentialProviderConfig.imdsConfig.disableImds = false;
  if (const auto region = variable({"AWS_REGION"}); !region.empty()) config.region = region;
  if (const auto url = variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}); !url.empty()) {
    config.endpointOverride = url;
  }
  // Other servers than AWS's seldom have a DNS name for each bucket, or take trailing checksums.
  config.useVirtualAddressing = config.endpointOverride.empty();
  config.checksumConfig = {Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED,
                           Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED};
  config.caFile = variable({"AWS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  config.credentialProviderConfig.region = config.region;
  config.allowSystemProxy = config.credentialProviderConfig.allowSystemProxy = true;
  config.connectTimeoutMs = config.requestTimeoutMs = stall_ms;
  config.retryStrategy = std::make_shared<LongRetries>();
  config.disableExpectHeader = true;
  return config;
}

class AwsStore final : public ObjectStore {
 public:
  ObjectInfo head(const ObjectName& name) override {
    const auto found = result_of(client_.HeadObject(about<s3::HeadObjectRequest>(name)));
    return {static_cast<std::uint64_t>(found.GetContentLength()), found.GetETag(),
            found.GetLastModified().Millis()};
  }

  void read(const ObjectName& name, const std::string& etag, std::uint64_t offset,
            std::span<char> buffer) override {
    auto request = about<s3::GetObjectRequest>(name);
    request.SetRange("bytes=" + std::to_string(offset) + "-" +
                     std::to_string(offset + buffer.size() - 1));
    if (!etag.empty()) request.SetIfMatch(etag);
    // An error's text arrives in the same place as the data, and must fit.
    const bool in_place = buffer.size() >= room_for_an_error;
    if (in_place) {
      request.SetResponseStreamFactory([buffer] { return Aws::New<InPlace>("tensor", buffer); });
    }
    auto result = result_of(client_.GetObject(request));
    if (result.GetETag() != etag) {  // Some servers ignore If-Match.
      throw StorageError(TF_FAILED_PRECONDITION, "the object changed while it was being read");
    }
    if (result.GetContentLength() != std::ssize(buffer)) {
      throw StorageError(TF_DATA_LOSS, "the server sent another range than was asked for");
    }
    if (!in_place) result.GetBody().read(buffer.data(), std::ssize(buffer));
  }

  std::vector<std::string> list(const ObjectName& prefix, bool deep,
                                std::optional<int> limit) override {
    s3::ListObjectsV2Request request;
    request.SetBucket(prefix.bucket);
    request.SetPrefix(prefix.key);
    if (!deep) request.SetDelimiter("/");
    if (limit) request.SetMaxKeys(*limit);
    for (std::vector<std::string> keys;;) {
      const auto page = result_of(client_.ListObjectsV2(request));
      for (const auto& object : page.GetContents()) keys.push_back(object.GetKey());
      for (const auto& folder : page.GetCommonPrefixes()) keys.push_back(folder.GetPrefix());
      if (page.GetNextContinuationToken().empty() || (limit && !keys.empty())) return keys;
      request.SetContinuationToken(page.GetNextContinuationToken());
    }
  }

  void put(const ObjectName& name, std::span<const char> bytes) override {
    auto request = about<s3::PutObjectRequest>(name);
    set_body(request, bytes);
    request.SetContentType("application/octet-stream");
    result_of(client_.PutObject(request));
  }

  void copy(const ObjectName& from, const ObjectName& to) override {
    auto request = about<s3::CopyObjectRequest>(to);
    request.SetCopySource(from.bucket + "/" + from.key);
    result_of(client_.CopyObject(request));
  }

  void remove(const ObjectName& name) override {
    result_of(client_.DeleteObject(about<s3::DeleteObjectRequest>(name)));
  }

  Upload begin_upload(const ObjectName& name) override {
    const auto request = about<s3::CreateMultipartUploadRequest>(name);
    return {name, result_of(client_.CreateMultipartUpload(request)).GetUploadId()};
  }

  void add_part(Upload& upload, std::span<const char> bytes) override {
    auto request = about<s3::UploadPartRequest>(upload.name);
    request.SetUploadId(upload.id);
    request.SetPartNumber(static_cast<int>(upload.etags.size()) + 1);
    set_body(request, bytes);
    upload.etags.push_back(result_of(client_.UploadPart(request)).GetETag());
  }

  void complete(const Upload& upload) override {
    s3::CompletedMultipartUpload parts;
    for (const auto& etag : upload.etags) {
      const auto number = static_cast<int>(parts.GetParts().size()) + 1;
      parts.AddParts(s3::CompletedPart().WithETag(etag).WithPartNumber(number));
    }
    auto request = about<s3::CompleteMultipartUploadRequest>(upload.name);
    request.SetUploadId(upload.id);
    request.SetMultipartUpload(std::move(parts));
    result_of(client_.CompleteMultipartUpload(request));
  }

  void abort(const Upload& upload) override {
    auto request = about<s3::AbortMultipartUploadRequest>(upload.name);
    request.SetUploadId(upload.id);
    LongRetries::single_attempt = true;
    client_.AbortMultipartUpload(request);
    LongRetries::single_attempt = false;
  }

 private:
  Aws::S3::S3Client client_{configuration()};
};

}  // namespace
}  // namespace tensor::worker

tensor::worker::ObjectStore* tensor_make_s3_store() {
  static const Aws::SDKOptions options;
  Aws::InitAPI(options);
  return new tensor::worker::AwsStore;
}
