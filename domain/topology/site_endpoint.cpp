#include "domain/topology/site_endpoint.hpp"

#include <algorithm>

#include "lib/support/text.hpp"

namespace tensor::topology {
namespace {

std::string host_of(const SiteEndpoint& endpoint) {
  auto label = endpoint.ip;
  const bool is_v6 = label.find(':') != label.npos;
  std::ranges::replace(label, is_v6 ? ':' : '.', '-');
  return (is_v6 ? "v6-" : "v4-") + label + "." + endpoint.site_id + ".site";
}

}  // namespace

std::string site_id(std::string_view cluster_uid) { return std::string(cluster_uid.substr(0, 8)); }

std::string SiteEndpoint::text() const { return host_of(*this) + ":" + std::to_string(port); }

std::string SiteEndpoint::server_name() const {
  return "p" + std::to_string(port) + "." + host_of(*this);
}

std::optional<SiteEndpoint> parse_site_endpoint(std::string_view text) {
  const auto colon = text.find(':');
  const auto labels = split(text.substr(0, colon), '.');
  const std::size_t first = colon == text.npos ? 1 : 0;
  if (labels.size() != first + 3 || labels[first].size() < 4) return std::nullopt;
  const auto port =
      parse_integer(first == 1 ? std::string_view(labels[0]).substr(1) : text.substr(colon + 1));
  if (port < 1 || port > 65535) return std::nullopt;
  SiteEndpoint found{labels[first + 1], labels[first].substr(3), static_cast<int>(*port)};
  std::ranges::replace(found.ip, '-', labels[first].starts_with("v6") ? ':' : '.');
  if (text != (first == 1 ? found.server_name() : found.text())) return std::nullopt;
  return found;
}

}  // namespace tensor::topology
