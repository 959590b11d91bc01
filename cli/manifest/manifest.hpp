#pragma once

// Objects read from a user's file, and messages that point into it.

#include <string>
#include <vector>

#include "domain/api/cluster.hpp"
#include "lib/support/files.hpp"
#include "lib/support/yaml.hpp"

namespace tensor::cli {

inline constexpr std::size_t max_manifest_bytes = 1U << 20U;

// Something to say about the field at a JSON pointer.
struct Finding {
  std::string pointer;
  std::string message;
};
using Findings = std::vector<Finding>;

// Several faults, one to a line.
struct InputErrors : InputError {
  explicit InputErrors(std::vector<std::string> all)
      : InputError(all.at(0)), lines(std::move(all)) {}
  std::vector<std::string> lines;
};

struct Manifest {
  std::string source;
  YamlDocument document;

  // Of the field, or of the nearest one around it that the file spells out.
  [[nodiscard]] int line(std::string pointer) const;
  // "FILE:LINE: spec.jobs[0].name: MESSAGE"
  [[nodiscard]] std::string describe(const Finding& finding) const;
  // Throws InputErrors if there are any.
  void refuse(Findings findings) const;
};

// The objects of this kind, of which there must be one at least. Others get a warning.
[[nodiscard]] std::vector<Manifest> read_manifests(const std::string& path,
                                                   const std::string& kind);

// The name that `word` is most like, or nothing if it is like none.
[[nodiscard]] std::string nearest(const std::string& word, const std::vector<std::string>& names);
// "; did you mean NAME?", or nothing.
[[nodiscard]] std::string suggestion(const std::string& word,
                                     const std::vector<std::string>& names);

// The job of this name. With no name: the only job, else the one named worker.
[[nodiscard]] const api::Job& choose_job(const api::Cluster& cluster, const std::string& name);

}  // namespace tensor::cli
