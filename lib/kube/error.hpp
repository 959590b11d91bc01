// ApiError is what a failed request to the API server throws. Its predicates are like those of
// apimachinery's errors package.
#pragma once

#include <stdexcept>
#include <string>

namespace tensor::kube {

class ApiError : public std::runtime_error {
 public:
  // `status` is 0 where no whole reply came.
  ApiError(int status, std::string reason, const std::string& message)
      : std::runtime_error(message), status_(status), reason_(std::move(reason)) {}

  [[nodiscard]] int status() const { return status_; }
  [[nodiscard]] const std::string& reason() const { return reason_; }

  [[nodiscard]] bool not_found() const { return status_ == 404; }
  [[nodiscard]] bool already_exists() const { return reason_ == "AlreadyExists"; }
  [[nodiscard]] bool conflict() const { return status_ == 409 && !already_exists(); }
  [[nodiscard]] bool namespace_terminating() const { return reason_ == "NamespaceTerminating"; }
  // Returns whether the write may have been applied in spite of the error.
  [[nodiscard]] bool outcome_unknown() const { return status_ == 0 || status_ >= 500; }
  // Returns whether an admission webhook denied the request or could not be reached.
  [[nodiscard]] bool from_webhook() const {
    return mentions("failed calling webhook") || mentions("admission webhook");
  }
  // Returns whether the server rejected the request itself, so that a plain retry would fail too.
  [[nodiscard]] bool refused() const {
    return (status_ == 400 || status_ == 403 || status_ == 413 || status_ == 422 ||
            from_webhook()) &&
           !namespace_terminating();
  }
  [[nodiscard]] bool mentions(std::string_view text) const {
    return std::string_view(what()).find(text) != std::string_view::npos;
  }

 private:
  int status_;
  std::string reason_;
};

}  // namespace tensor::kube
