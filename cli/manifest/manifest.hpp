// Reads Kubernetes objects from a user's YAML or JSON file for the offline commands, and writes
// errors that name the file, the line and the field.
#pragma once

#include <string>
#include <vector>

#include "domain/api/cluster.hpp"
#include "lib/support/files.hpp"
#include "lib/support/yaml.hpp"

namespace tensor::cli {

inline constexpr std::size_t max_manifest_bytes = 1U << 20U;

// Holds an error or a warning about the field at a JSON pointer.
struct Finding {
  std::string pointer;
  std::string message;
};
using Findings = std::vector<Finding>;

// Carries several errors, which main() prints one to a line.
struct InputErrors : InputError {
  explicit InputErrors(std::vector<std::string> all)
      : InputError(all.at(0)), lines(std::move(all)) {}
  std::vector<std::string> lines;
};

struct Manifest {
  std::string source;
  YamlDocument document;

  // Returns the field's line, or that of the nearest enclosing field that the file has.
  [[nodiscard]] int line(std::string pointer) const;
  // Formats a finding as "FILE:LINE: spec.jobs[0].name: MESSAGE".
  [[nodiscard]] std::string describe(const Finding& finding) const;
  // Throws the findings as InputErrors, if there are any.
  void refuse(Findings findings) const;
};

// Returns the objects of this kind, and throws if there is none. Other kinds get a warning.
[[nodiscard]] std::vector<Manifest> read_manifests(const std::string& path,
                                                   const std::string& kind);

// Returns the name that `word` is most like, or "" if it is like none.
[[nodiscard]] std::string nearest(const std::string& word, const std::vector<std::string>& names);
// Returns "; did you mean NAME?" for the nearest name, or "".
[[nodiscard]] std::string suggestion(const std::string& word,
                                     const std::vector<std::string>& names);

// Returns the job of this name. With no name, it takes the only job, or else worker.
[[nodiscard]] const api::Job& choose_job(const api::Cluster& cluster, const std::string& name);

}  // namespace tensor::cli
