#include "cli/manifest/schema.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "cli/manifest/rules.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr const char* crd_text =
#include "cli/crd.inc"
    ;

// The schema of `metadata`, which a CRD leaves to the API server.
constexpr const char* metadata_text = R"(
type: object
properties:
  name: {type: string, maxLength: 253}
  generateName: {type: string, maxLength: 253}
  namespace: {type: string, maxLength: 63, pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$'}
  labels:
    type: object
    propertyNames:
      maxLength: 317
      pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[[:alnum:]]([-_.[:alnum:]]{0,61}[[:alnum:]])?$'
    additionalProperties:
      {type: string, maxLength: 63, pattern: '^([[:alnum:]]([-_.[:alnum:]]*[[:alnum:]])?)?$'}
  annotations:
    type: object
    propertyNames:
      maxLength: 317
      pattern: '^([[:alnum:]][-.[:alnum:]]*/)?[[:alnum:]]([-_.[:alnum:]]{0,61}[[:alnum:]])?$'
    additionalProperties: {type: string, maxLength: 262144}
  finalizers: {type: array, items: {type: string}}
  ownerReferences: &opaque {x-kubernetes-preserve-unknown-fields: true}
  managedFields: *opaque
  uid: {type: string}
  selfLink: {type: string}
  resourceVersion: {type: string}
  generation: {type: integer}
  creationTimestamp: {type: string}
  deletionTimestamp: {type: string}
  deletionGracePeriodSeconds: {type: integer}
)";

constexpr std::size_t max_findings = 100;

std::string show(const Json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "a mapping";
  return value.is_null() ? "empty" : head(dump(value), 60);
}

// Says what the value should have been, or returns null if it fits.
const char* expected_type(const Json& value, const Json& schema) {
  const auto type = text_at(schema, {"type"});
  if (flag_at(schema, {"x-kubernetes-int-or-string"})) {
    if (value.is_number_float()) return "a whole number, or text in quotes";
    return value.is_number() || value.is_string() ? nullptr : "a whole number or text";
  }
  // The CRD uses `not` only for quantities, which are numbers or text.
  if (schema.contains("not") && !value.is_number() && !value.is_string()) return "a number or text";
  if (type == "object" && !value.is_object()) return "a mapping";
  if (type == "array" && !value.is_array()) return "a list";
  if (type == "string" && !value.is_string())
    return value.is_primitive() ? "text in quotes" : "text";
  if (type == "boolean" && !value.is_boolean()) return "true or false";
  if (type == "integer" && !value.is_number_integer()) return "a whole number";
  return nullptr;
}

// Finds where else in the schema a field of this name belongs.
std::string home_of(const std::string& field, const Json& schema, const std::string& path) {
  if (schema.contains("items")) return home_of(field, schema["items"], path + "[]");
  if (at(schema, {"properties"}).contains(field)) return path;
  for (const auto& [name, child] : members_at(schema, {"properties"})) {
    if (auto home = home_of(field, child, path + "." + name); !home.empty()) return home;
  }
  return "";
}

class Validator {
 public:
  Findings findings;

  void check_structure(Json& value, const Json& schema, const std::string& pointer) {
    if (findings.size() >= max_findings) return;
    // kubectl sends 2.0 as 2.
    if (const double real = value.is_number_float() ? value.get<double>() : 0.5;
        std::abs(real) < 1e18 && real == std::trunc(real)) {
      value = static_cast<std::int64_t>(real);
    }
    if (const char* wanted = expected_type(value, schema)) {
      return fault(pointer, fmt::format("must be {}, but is {}", wanted, show(value)));
    }
    if (value.is_object()) check_mapping(value, schema, pointer);
    if (value.is_array() && schema.contains("items")) check_list(value, schema, pointer);
    if (value.is_string()) check_text(text_at(value, {}), schema, pointer);
    if (!value.is_number()) return;
    const bool exclusive = flag_at(schema, {"exclusiveMinimum"});
    if (const auto& least = at(schema, {"minimum"});
        least.is_number() && (exclusive ? value <= least : value < least)) {
      fault(pointer, fmt::format("must be {} {}, but is {}", exclusive ? "above" : "at least",
                                 dump(least), dump(value)));
    }
    if (const auto& most = at(schema, {"maximum"}); most.is_number() && value > most) {
      fault(pointer, fmt::format("must be at most {}, but is {}", dump(most), dump(value)));
    }
  }

  // The value must have passed check_structure().
  void check_rules(const Json& value, const Json& schema, const std::string& pointer) {
    for (const auto& rule : items_at(schema, {"x-kubernetes-validations"})) {
      const auto holds = find_rule(text_at(rule, {"rule"}));
      if (holds == nullptr || holds(value)) continue;
      auto field = text_at(rule, {"fieldPath"}, pointer.empty() ? ".metadata.name" : "");
      std::ranges::replace(field, '.', '/');
      fault(pointer + field, text_at(rule, {"message"}));
    }
    for (const auto& [name, child] : members_at(schema, {"properties"})) {
      if (value.contains(name)) check_rules(value[name], child, pointer + "/" + name);
    }
    for (std::size_t i = 0; schema.contains("items") && i < value.size(); ++i) {
      check_rules(value[i], schema["items"], fmt::format("{}/{}", pointer, i));
    }
  }

 private:
  void fault(const std::string& pointer, const std::string& message) {
    findings.push_back({pointer, message});
  }

  void check_text(const std::string& text, const Json& schema, const std::string& pointer) {
    std::vector<std::string> choices;
    for (const auto& choice : items_at(schema, {"enum"})) choices.push_back(text_at(choice, {}));
    const auto pattern = text_at(schema, {"pattern"});
    if (!choices.empty() && std::ranges::find(choices, text) == choices.end()) {
      fault(pointer, fmt::format("must be {}, but is {}{}", join(choices, " or "), show(text),
                                 suggestion(text, choices)));
    } else if (const auto most = int_at(schema, {"maxLength"}); most && std::ssize(text) > most) {
      fault(pointer, fmt::format("must have at most {} characters", *most));
    } else if (!pattern.empty() && !matches(text, pattern)) {
      // A quantity's or a percentage's pattern says less to a reader than its description does.
      fault(pointer,
            !schema.contains("type")
                ? fmt::format("cannot be {}. {}", show(text), text_at(schema, {"description"}))
                : fmt::format("must match {}, but is {}", pattern, show(text)));
    }
  }

  void check_list(Json& list, const Json& schema, const std::string& pointer) {
    if (const auto least = int_at(schema, {"minItems"}); least && std::ssize(list) < least) {
      return fault(pointer, "must have at least " + counted(*least, "item"));
    }
    if (const auto most = int_at(schema, {"maxItems"}); most && std::ssize(list) > most) {
      return fault(pointer, "must have at most " + counted(*most, "item"));
    }
    std::set<std::string> seen;
    for (std::size_t i = 0; i < list.size(); ++i) {
      const auto item = fmt::format("{}/{}", pointer, i);
      check_structure(list[i], schema["items"], item);
      for (const auto& key : items_at(schema, {"x-kubernetes-list-map-keys"})) {
        const auto& name = at(list[i], {text_at(key, {})});
        if (name.is_null() || seen.insert(dump(name)).second) continue;
        fault(item + "/" + text_at(key, {}), show(name) + " is used twice");
      }
    }
  }

  void check_mapping(Json& mapping, const Json& schema, const std::string& pointer) {
    if (flag_at(schema, {"x-kubernetes-preserve-unknown-fields"})) return;
    const auto& fields = members_at(schema, {"properties"});
    std::vector<std::string> names;
    for (const auto& [name, field] : fields) {
      names.push_back(name);
      if (at(mapping, {name}).is_null()) mapping.erase(name);
      if (field.contains("default")) mapping.emplace(name, field["default"]);
    }
    std::set<std::string> misspelt;
    for (auto& [name, member] : mapping.get_ref<Json::object_t&>()) {
      if (findings.size() >= max_findings) return;
      const auto child = pointer + "/" + pointer_token(name);
      if (fields.contains(name)) {
        check_structure(member, fields.at(name), child);
      } else if (schema.contains("additionalProperties")) {
        check_text(name, at(schema, {"propertyNames"}), child);
        if (!member.is_null()) check_structure(member, schema["additionalProperties"], child);
      } else {
        misspelt.insert(nearest(name, names));
        fault(child, "unknown field" + advice(name, names));
      }
    }
    for (const auto& required : items_at(schema, {"required"})) {
      const auto name = text_at(required, {});
      if (mapping.contains(name) || misspelt.contains(name)) continue;
      fault(pointer + "/" + name, "is required");
    }
  }

  static std::string advice(const std::string& field, const std::vector<std::string>& names) {
    if (auto near = suggestion(field, names); !near.empty()) return near;
    const auto home = home_of(field, at(cluster_schema(), {"properties", "spec"}), "spec");
    return home.empty() ? "; the fields here are " + join(names, ", ") : "; it belongs in " + home;
  }
};

}  // namespace

const Json& cluster_schema() {
  static const Json schema = [] {
    const auto crd = parse_yaml(crd_text, "the built-in CRD").at(0).value;
    auto root = at(items_at(crd, {"spec", "versions"}).at(0), {"schema", "openAPIV3Schema"});
    root["properties"]["status"].erase("default");
    root["properties"]["metadata"] = parse_yaml(metadata_text, "metadata").at(0).value;
    root["properties"]["apiVersion"]["enum"].push_back(api::clusters.api_version);
    for (const char* field : {"apiVersion", "metadata"}) root["required"].push_back(field);
    return root;
  }();
  return schema;
}

Findings admit(Json& cluster) {
  cluster.erase("status");
  Validator validator;
  validator.check_structure(cluster, cluster_schema(), "");
  if (!validator.findings.empty()) return validator.findings;
  if (text_at(cluster, {"metadata", "name"}).empty()) {
    const auto prefix = text_at(cluster, {"metadata", "generateName"});
    if (prefix.empty()) return {{"/metadata/name", "is required"}};
    cluster["metadata"]["name"] = prefix + "xxxxx";  // The server adds five random characters.
  }
  validator.check_rules(cluster, cluster_schema(), "");
  return validator.findings;
}

api::Cluster admitted_cluster(const Manifest& manifest, const std::string& ns) {
  auto object = manifest.document.value;
  manifest.refuse(admit(object));
  auto cluster = api::parse_cluster(object);
  auto key = cluster.meta.key;
  if (key.ns.empty()) key.ns = ns.empty() ? "default" : ns;
  if (!ns.empty() && key.ns != ns) {
    manifest.refuse({{"/metadata/namespace", "differs from --namespace " + ns}});
  }
  cluster.meta = {.key = key};
  return cluster;
}

}  // namespace tensor::cli
