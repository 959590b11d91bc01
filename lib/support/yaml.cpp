#include "lib/support/yaml.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include "lib/support/files.hpp"
#include "lib/support/text.hpp"

namespace tensor {
namespace {

std::optional<Json> read_number(std::string text) {
  if (text.empty() || text[0] == '_') return std::nullopt;
  std::erase(text, '_');
  const int sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.erase(0, 1);
  if (text.empty() || text.find_first_of("0123456789.") != 0) return std::nullopt;
  const char* const end = text.data() + text.size();
  const bool prefixed = text.starts_with("0x") || text.starts_with("0o");
  const int base = text.starts_with("0x") ? 16 : text.starts_with('0') ? 8 : 10;
  std::int64_t whole = 0;
  auto read = std::from_chars(text.data() + (prefixed ? 2 : 0), end, whole, base);
  if (read.ec == std::errc() && read.ptr == end) return sign * whole;
  double real = 0;
  read = std::from_chars(text.data(), end, real);
  if (read.ec == std::errc() && read.ptr == end) return sign * real;
  return std::nullopt;
}

Json read_plain_scalar(const std::string& text) {
  static const std::set<std::string> yes{"true", "True", "TRUE", "yes", "Yes", "YES",
                                         "on",   "On",   "ON",   "y",   "Y"};
  static const std::set<std::string> no{"false", "False", "FALSE", "no", "No", "NO",
                                        "off",   "Off",   "OFF",   "n",  "N"};
  if (yes.contains(text)) return true;
  if (no.contains(text)) return false;
  return read_number(text).value_or(text);
}

// Measures what a value costs once its aliases are expanded.
struct Weight {
  std::size_t values = 0;
  std::size_t bytes = 0;
  std::size_t depth = 0;
};

struct Value {
  Json json;
  Weight weight;
};

class DocumentBuilder final : public YAML::EventHandler {
 public:
  std::vector<YamlDocument> documents;

  void OnDocumentStart(const YAML::Mark&) override { anchors_.clear(); }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add_leaf(mark, anchor, {nullptr, {.values = 1}});
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    if (!is_utf8(text)) throw YAML::Exception(mark, "this is not UTF-8; save it so");
    const bool is_text = expects_key() || tag == "!" || tag.ends_with(":str");
    add_leaf(mark, anchor,
             {is_text ? Json(text) : read_plain_scalar(text), {.values = 1, .bytes = text.size()}});
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw YAML::Exception(mark, "an alias refers to itself");
    add_leaf(mark, YAML::NullAnchor, found->second);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(mark, anchor, Json::array());
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(mark, anchor, Json::object());
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Value value;
    YAML::Mark mark;
    YAML::anchor_t anchor;
    std::string pointer;
    std::optional<std::string> key;
  };

  [[nodiscard]] bool expects_key() const {
    return !open_.empty() && open_.back().value.json.is_object() && !open_.back().key;
  }

  [[nodiscard]] std::string next_pointer() const {
    if (open_.empty()) return "";
    const auto& parent = open_.back();
    return parent.pointer + "/" +
           (parent.key ? pointer_token(*parent.key) : std::to_string(parent.value.json.size()));
  }

  // Records the next value's line. Its pointer counts against the size limit, because it repeats
  // every key above it: a long key could otherwise cost the square of the file's size.
  void note_line(const YAML::Mark& mark) {
    auto pointer = next_pointer();
    charge(mark, {.bytes = pointer.size()});
    const auto [entry, is_new] = lines_.insert_or_assign(std::move(pointer), mark.line + 1);
    const bool within_repeat =
        !repeated_.empty() && entry->first.starts_with(repeated_.back() + "/");
    if (!is_new && !within_repeat && open_.back().key != "<<") repeated_.push_back(entry->first);
  }

  void charge(const YAML::Mark& mark, const Weight& weight) {
    spent_.values += weight.values;
    spent_.bytes += weight.bytes;
    if (spent_.values > max_yaml_values || spent_.bytes > max_yaml_text_bytes) {
      throw YAML::Exception(
          mark, fmt::format("with aliases spelt out, this passes the limit of {} values or {} MiB",
                            max_yaml_values, max_yaml_text_bytes >> 20U));
    }
    if (open_.size() + weight.depth > max_yaml_depth) {
      throw YAML::Exception(mark,
                            fmt::format("nested deeper than the limit of {}", max_yaml_depth));
    }
  }

  void open(const YAML::Mark& mark, YAML::anchor_t anchor, Json empty) {
    const Weight weight{.values = 1, .depth = 1};
    charge(mark, weight);
    open_.push_back({{std::move(empty), weight}, mark, anchor, next_pointer(), std::nullopt});
    charge(mark, {.bytes = open_.back().pointer.size()});
  }

  void close() {
    auto done = std::move(open_.back());
    open_.pop_back();
    add(done.mark, done.anchor, std::move(done.value));
  }

  void add_leaf(const YAML::Mark& mark, YAML::anchor_t anchor, const Value& value) {
    charge(mark, value.weight);
    add(mark, anchor, value);
  }

  void add(const YAML::Mark& mark, YAML::anchor_t anchor, Value value) {
    if (anchor != YAML::NullAnchor) {
      charge(mark, value.weight);  // Each anchor keeps a copy, even inside another.
      anchors_.insert_or_assign(anchor, value);
    }
    if (open_.empty()) return end_document(mark, std::move(value.json));
    auto& parent = open_.back();
    auto& [container, weight] = parent.value;
    if (starts_manifest(value.json)) {
      end_document(std::exchange(parent.mark, mark), std::exchange(container, Json::object()));
      joined_ = true;
    }
    weight = {weight.values + value.weight.values, weight.bytes + value.weight.bytes,
              std::max(weight.depth, value.weight.depth + 1)};
    if (container.is_array()) {
      note_line(mark);
      container.push_back(std::move(value.json));
    } else if (!parent.key) {
      if (value.json.is_structured()) throw YAML::Exception(mark, "a key must be plain text");
      parent.key = value.json.is_string() ? value.json.get<std::string>() : dump(value.json);
      note_line(mark);
    } else if (const auto key = *std::exchange(parent.key, std::nullopt); key == "<<") {
      merge(mark, container, value.json);
    } else {
      container[key] = std::move(value.json);
    }
  }

  // Tells whether `key` begins a second manifest. Two that were joined with cat parse as one.
  [[nodiscard]] bool starts_manifest(const Json& key) const {
    const auto& so_far = open_.back().value.json;
    return open_.size() == 1 && expects_key() && (key == "apiVersion" || key == "kind") &&
           so_far.contains(text_at(key, {})) && so_far.contains("metadata");
  }

  void end_document(const YAML::Mark& mark, Json value) {
    lines_[""] = mark.line + 1;
    if (!value.is_null())
      documents.push_back({std::move(value), std::move(lines_), std::move(repeated_), joined_});
    repeated_ = {};
    lines_ = {};
    joined_ = false;
  }

  static void merge(const YAML::Mark& mark, Json& into, const Json& from) {
    if (from.is_array()) {
      for (const auto& item : from) merge(mark, into, item);
      return;
    }
    if (!from.is_object()) throw YAML::Exception(mark, "<< needs a mapping");
    for (const auto& [key, value] : members_at(from, {})) into.emplace(key, value);
  }

  std::vector<Open> open_;
  std::map<YAML::anchor_t, Value> anchors_;
  std::map<std::string, int> lines_;
  std::vector<std::string> repeated_;
  bool joined_ = false;
  Weight spent_;
};

// Explains a parse error. yaml-cpp's own message does not help with a tab or a Markdown fence.
std::string cause_of(const YAML::Exception& error, std::string_view text) {
  for (int line = error.mark.line; line > 0; --line) text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));
  if (text.substr(std::min(text.find_first_not_of(' '), text.size())).starts_with('\t')) {
    return "a tab indents this line; YAML takes spaces alone";
  }
  return text.starts_with("```") ? "remove this Markdown fence" : error.msg;
}

// Finds a no-break space, as text copied from a web page has. The parser fails on a later line.
std::optional<std::ptrdiff_t> line_of_no_break_space(std::string_view text) {
  const auto at = std::min(text.find(":\xC2\xA0"), text.find("\n\xC2\xA0"));
  if (at == text.npos) return std::nullopt;
  return std::ranges::count(text.substr(0, at + 1), '\n') + 1;
}

// Replaces JSON's escaped surrogate pairs, which YAML does not allow, with their characters.
std::string without_surrogate_pairs(const std::string& text) {
  if (!trim(text).starts_with('{')) return text;
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool halves = text.compare(at, 2, "\\u") == 0 && at + 12 <= text.size() &&
                        text.compare(at + 6, 2, "\\u") == 0;
    if (const auto whole = halves ? text_at(parse_json('"' + text.substr(at, 12) + '"'), {}) : "";
        !whole.empty() && static_cast<unsigned char>(whole[0]) >= 0xF0) {
      result += whole;
      at += 11;
      continue;
    }
    result += text[at];
    if (text[at] == '\\' && at + 1 < text.size()) result += text[++at];
  }
  return result;
}

}  // namespace

std::string pointer_token(const std::string& key) {
  return (Json::json_pointer() / key).to_string().substr(1);
}

std::vector<YamlDocument> parse_yaml(const std::string& text, const std::string& source) {
  std::istringstream stream(without_surrogate_pairs(text));
  DocumentBuilder builder;
  try {
    YAML::Parser parser(stream);
    // yaml-cpp yields empty documents for ever at a token that it cannot place, such as a comma.
    for (auto left = std::ranges::count(text, '\n') + 2; parser.HandleNextDocument(builder);) {
      if (--left == 0) throw YAML::Exception(YAML::Mark(), "this is not YAML");
    }
  } catch (const YAML::Exception& error) {
    if (const auto line = line_of_no_break_space(text); line && line <= error.mark.line + 1) {
      throw InputError(
          fmt::format("{}:{}: a no-break space stands for a plain one", source, *line));
    }
    throw InputError(fmt::format("{}:{}: {}", source, error.mark.line + 1, cause_of(error, text)));
  }
  return std::move(builder.documents);
}

}  // namespace tensor
