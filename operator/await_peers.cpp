#include "operator/await_peers.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include <netdb.h>

#include "lib/support/clock.hpp"
#include "lib/support/files.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/text.hpp"

namespace tensor {
namespace {

// Resolvers remember a missing name for 30 s, so asking too early is slower than waiting until
// the addresses have reached DNS.
constexpr Duration dns_lag{1500};
constexpr Duration pause{250};

bool resolves_to(const std::string& host, const std::string& ip) {
  const addrinfo hints{.ai_family = ip.find(':') == ip.npos ? AF_INET : AF_INET6,
                       .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return false;
  bool matches = false;
  for (const auto* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    matches |= ip == text.data();
  }
  freeaddrinfo(found);
  return matches;
}

}  // namespace

void await_peers(const std::string& file, const std::string& subdomain) {
  // A container's first process has no default action for this signal.
  std::signal(SIGTERM, [](int) { std::_Exit(128 + SIGTERM); });
  log::info("waiting until every peer has an address");
  std::string listed;
  std::string missing;
  for (;; std::this_thread::sleep_for(pause)) {
    if (auto text = read_text(file, 1U << 20U); text != listed) {
      listed = std::move(text);
      std::this_thread::sleep_for(dns_lag);
      continue;
    }
    const auto words = split(listed, ' ');
    const auto unresolved = std::ranges::find_if(words, [&](const std::string& word) {
      const auto equals = word.find('=');
      return equals != word.npos &&
             !resolves_to(word.substr(0, equals) + "." + subdomain, word.substr(equals + 1));
    });
    if (unresolved == words.end()) {
      if (!words.empty()) return;
    } else if (*unresolved != missing) {
      missing = *unresolved;
      log::info("waiting for DNS", {{"peer", missing}});
    }
  }
}

}  // namespace tensor
