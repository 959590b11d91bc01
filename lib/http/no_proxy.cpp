#include "lib/http/no_proxy.hpp"

#include <algorithm>
#include <array>

#include <arpa/inet.h>

#include "lib/support/text.hpp"

namespace tensor::http {
namespace {

// Holds an IPv6 address, or an IPv4 address in its mapped form.
using Address = std::array<unsigned char, 16>;

std::optional<Address> parse_address(const std::string& text) {
  Address address{};
  const auto mapped = text.find(':') == text.npos ? "::ffff:" + text : text;
  return inet_pton(AF_INET6, mapped.c_str(), address.data()) == 1 ? std::optional(address)
                                                                  : std::nullopt;
}

bool is_within(const Address& address, const std::string& range) {
  const auto slash = range.find('/');
  const auto network = parse_address(range.substr(0, slash));
  auto bits = parse_integer(range.substr(slash + 1)).value_or(-1);
  if (!network || bits < 0) return false;
  if (range.find(':') == range.npos) bits += 96;
  if (bits > 128) return false;
  for (int bit = 0; bit < bits; ++bit) {
    if (((address.at(bit / 8) ^ network->at(bit / 8)) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

bool covers(std::string entry, const std::string& host, int port) {
  const auto address = parse_address(host);
  if (entry == "*") return true;
  if (entry.find('/') != entry.npos) return address && is_within(*address, entry);
  if (const auto colon = entry.rfind(':'); colon != entry.npos && !parse_address(entry)) {
    if (parse_integer(entry.substr(colon + 1)) != port) return false;
    entry.erase(colon);
    std::erase_if(entry, [](char c) { return c == '[' || c == ']'; });
  }
  if (address) return parse_address(entry) == address;
  if (entry.starts_with("*.")) entry.erase(0, 1);
  if (entry.starts_with('.')) return host.ends_with(entry);
  return !entry.empty() && (host == entry || host.ends_with("." + entry));
}

}  // namespace

bool bypasses_proxy(const Url& url, std::string_view no_proxy) {
  const auto host = lower_case(url.host);
  return host == "localhost" ||
         std::ranges::any_of(
             split("127.0.0.0/8,::1," + lower_case(no_proxy), ','),
             [&](const auto& entry) { return covers(std::string(trim(entry)), host, url.port); });
}

}  // namespace tensor::http
