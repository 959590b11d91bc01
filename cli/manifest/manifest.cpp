#include "cli/manifest/manifest.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>
#include <re2/re2.h>

#include "cli/output.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr std::size_t max_findings_shown = 20;

std::string field_path(const std::string& pointer) {
  std::string path;
  for (const auto& token : split(pointer, '/')) {
    const auto key = head(Json::json_pointer("/" + token).back(), 80);
    path += parse_integer(key) ? "[" + key + "]" : path.empty() ? key : "." + key;
  }
  return path;
}

// Counts the edits from `a` to `b`. Swapping two neighbouring characters is one edit.
std::size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<std::vector<std::size_t>> edits(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(edits[0].begin(), edits[0].end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    edits[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      edits[i][j] = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1,
                              edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        edits[i][j] = std::min(edits[i][j], edits[i - 2][j - 2] + 1);
      }
    }
  }
  return edits.back().back();
}

// Returns the items of a List, in which `kubectl get -o yaml` wraps several objects.
std::vector<Manifest> unwrapped(Manifest list) {
  const auto& [value, lines, repeated, joined] = list.document;
  if (!text_at(value, {"kind"}).ends_with("List") || !at(value, {"items"}).is_array()) {
    return {std::move(list)};
  }
  std::vector<Manifest> items;
  for (const auto& item : items_at(value, {"items"})) {
    const auto prefix = fmt::format("/items/{}", items.size());
    YamlDocument document{item, {{"", list.line(prefix)}}};
    for (auto at = lines.lower_bound(prefix + "/");
         at != lines.end() && at->first.starts_with(prefix + "/"); ++at) {
      document.lines[at->first.substr(prefix.size())] = at->second;
    }
    items.push_back({list.source, std::move(document)});
  }
  return items;
}

}  // namespace

int Manifest::line(std::string pointer) const {
  while (!pointer.empty() && !document.lines.contains(pointer)) pointer.erase(pointer.rfind('/'));
  return document.lines.at(pointer);
}

std::string Manifest::describe(const Finding& finding) const {
  const auto field = field_path(finding.pointer);
  return fmt::format("{}:{}: {}{}{}", source, line(finding.pointer), field,
                     field.empty() ? "" : ": ", finding.message);
}

void Manifest::refuse(Findings findings) const {
  if (findings.empty()) return;
  const auto unshown = findings.size() - std::min(findings.size(), max_findings_shown);
  findings.resize(findings.size() - unshown);
  std::ranges::stable_sort(findings, {}, [&](const Finding& each) { return line(each.pointer); });
  std::vector<std::string> lines;
  lines.reserve(findings.size() + 1);
  for (const auto& finding : findings) lines.push_back(describe(finding));
  if (unshown > 0) lines.push_back(source + ": there are more faults than these");
  throw InputErrors(std::move(lines));
}

std::vector<Manifest> read_manifests(const std::string& path, const std::string& kind) {
  const auto source = source_name(path);
  std::vector<Manifest> wanted;
  std::vector<std::string> warnings;
  std::string other;
  auto text = read_text(path, max_manifest_bytes);
  static const RE2 fence("(?m)^```[a-z]*[ \t]*$", RE2::Latin1);  // Pasted from Markdown.
  RE2::GlobalReplace(&text, fence, "");
  for (auto& document : parse_yaml(text, source)) {
    Manifest whole{source, std::move(document)};
    if (whole.document.joined) {
      warnings.push_back(whole.describe(
          {"", "another manifest starts here; kubectl needs a line of --- before it"}));
    }
    for (const auto& pointer : whole.document.repeated) {
      warnings.push_back(whole.describe({pointer, "is set twice, and this one wins"}));
    }
    for (auto& manifest : unwrapped(std::move(whole))) {
      const auto& value = manifest.document.value;
      const auto found = head(text_at(value, {"kind"}), 80);
      if (!value.is_object()) manifest.refuse({{"", "a manifest is a mapping with a kind"}});
      for (const auto& [key, member] : members_at(value, {})) {
        if (!found.empty() || key == "kind" || nearest(key, {"kind"}).empty()) continue;
        manifest.refuse({{"/" + pointer_token(key), "unknown field; did you mean kind?"}});
      }
      if (found.empty()) manifest.refuse({{"/kind", "is required"}});
      if (found == kind) {
        wanted.push_back(std::move(manifest));
        continue;
      }
      const auto is_not = fmt::format("{} is not {}", found, kind);
      const auto hint =
          found == "TFJob" ? "; `kubectl tensor import` converts it" : suggestion(found, {kind});
      if (other.empty()) other = manifest.describe({"/kind", is_not + hint});
      warnings.push_back(manifest.describe({"/kind", is_not + ", so it is left out" + hint}));
    }
  }
  if (wanted.empty()) throw InputError(other.empty() ? source + ": there is no " + kind : other);
  for (const auto& warning : warnings) tell("warning", warning);
  return wanted;
}

std::string nearest(const std::string& word, const std::vector<std::string>& names) {
  std::string best;
  auto fewest = std::string::npos;
  for (const auto& name : names) {
    if (word.size() > 2 * name.size() + 4) continue;
    const auto edits = edit_distance(lower_case(word), lower_case(name));
    if (edits < fewest && edits * 5 <= std::max(word.size(), name.size()) * 2) {
      best = name;
      fewest = edits;
    }
  }
  return best;
}

std::string suggestion(const std::string& word, const std::vector<std::string>& names) {
  const auto name = nearest(word, names);
  return name.empty() ? "" : "; did you mean " + name + "?";
}

const api::Job& choose_job(const api::Cluster& cluster, const std::string& name) {
  const auto& jobs = cluster.spec.jobs;
  if (name.empty() && jobs.size() == 1) return jobs[0];
  if (const auto* job = cluster.spec.job(name.empty() ? "worker" : name)) return *job;
  std::vector<std::string> names;
  names.reserve(jobs.size());
  for (const auto& job : jobs) names.push_back(job.name);
  const auto& owner = cluster.meta.key.name;
  throw InputError(name.empty() ? fmt::format("name a job of {}: {}", owner, join(names, ", "))
                                : fmt::format("{} has no job named \"{}\"; it has {}", owner, name,
                                              join(names, ", ")));
}

}  // namespace tensor::cli
