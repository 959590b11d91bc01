#include "gateway/federation/sites.hpp"

#include <algorithm>

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>

#include "gateway/federation/exchange.hpp"
#include "lib/http/connection.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/sleep.hpp"
#include "lib/support/text.hpp"

namespace tensor::gateway {
namespace {

constexpr Duration between_calls{500};
constexpr Seconds call_timeout{3};
constexpr Seconds lost_after{8};
// Clients wait this long for a lost site's `ps`, and their variables on it.
constexpr auto ps_kept_for = std::chrono::minutes(2);
constexpr auto forgotten_after = std::chrono::minutes(10);

}  // namespace

// Holds one link's connection. The relay dials the IP that this found, as it cannot wait for DNS.
class Sites::Caller {
 public:
  std::string call(Peer& peer, const tls::Identity& identity, const std::string& own_site,
                   std::string body) {
    if (peer.site.address != address_) connection_.reset();
    if (!connection_) connect(peer.site.address, identity);
    auto connection = std::move(connection_);
    auto response = connection->send({.method = "PUT",
                                      .target = "/v1/sites/" + own_site,
                                      .body = std::move(body),
                                      .timeout = call_timeout,
                                      .max_body_bytes = 4U << 20U});
    if (response.status != 200) throw InputError(head(trim(response.body), 200));
    connection_ = std::move(connection);
    peer.ip = url_.host;
    peer.port = url_.port;
    return std::move(response.body);
  }

 private:
  void connect(const std::string& address, const tls::Identity& identity) {
    const auto url = http::parse_url("https://" + address);
    if (!url) throw InputError("its address is not HOST:PORT");
    asio::io_context io;
    const auto found = asio::ip::tcp::resolver(io).resolve(
        url->host, "0", asio::ip::resolver_base::numeric_service);
    url_ = *url;
    url_.host = std::next(found.begin(), static_cast<std::ptrdiff_t>(attempts_++ % found.size()))
                    ->endpoint()
                    .address()
                    .to_string();
    connection_ =
        std::make_unique<http::Connection>(http::Endpoint{.url = url_,
                                                          .ca_pem = identity.ca,
                                                          .certificate_pem = identity.certificate,
                                                          .key_pem = identity.key,
                                                          .any_name = true});
    address_ = address;
  }

  std::string address_;
  http::Url url_;
  std::size_t attempts_ = 0;
  std::unique_ptr<http::Connection> connection_;
};

Sites::Sites(std::string pod_ip, Publish publish)
    : pod_ip_(std::move(pod_ip)), publish_(std::move(publish)) {}

Sites::~Sites() {
  for (auto& link : links_) link.thread.request_stop();
  for (auto& link : links_) link.thread.join();
}

void Sites::set_identity(tls::Identity identity) {
  const std::lock_guard lock(mutex_);
  identity_ = std::move(identity);
}

void Sites::set_load(Load load) {
  const std::lock_guard lock(mutex_);
  load_ = std::move(load);
}

void Sites::set_membership(topology::Membership membership) {
  const std::lock_guard lock(mutex_);
  if (identity_.key.empty()) membership.federation.reset();  // No link may be plain.
  if (membership_ == membership) return;
  const auto name_of = [](const topology::Membership& of) {
    return of.federation ? of.federation->name : "";
  };
  const bool moved = membership_ && name_of(*membership_) != name_of(membership);
  links_.remove_if([](const Link& link) { return link.ended; });
  for (auto& link : links_) {
    link.registered = false;
    if (moved) link.thread.request_stop();
  }
  const auto is_live = [](const Link& link) {
    return !link.thread.get_stop_token().stop_requested();
  };
  for (const auto& site : membership.federation.value_or(topology::Federation()).others) {
    auto link = std::ranges::find_if(links_, [&](const Link& each) {
      return is_live(each) && each.peer.site.name == site.name;
    });
    if (link == links_.end()) {
      int slot = 1;
      while (std::ranges::any_of(links_, [&](auto& each) { return each.peer.slot == slot; }))
        ++slot;
      link = links_.emplace(links_.end());
      link->peer.slot = slot;
      link->thread =
          std::jthread([this, link](const std::stop_token& stop) { follow(*link, stop); });
    }
    link->registered = true;
    if (link->peer.site.uid != site.uid) {
      link->peer = {.slot = link->peer.slot, .problem = "connecting"};
      link->reachable = false;
    }
    link->peer.site = site;
  }
  membership_ = std::move(membership);
  rebuild();
}

bool Sites::reaches(const std::string& site) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      links_, [&](const Link& link) { return link.peer.site.name == site && link.reachable; });
}

void Sites::follow(Link& link, const std::stop_token& stop) {
  Caller caller;
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    auto peer = link.peer;
    const auto identity = identity_;
    const auto federation = table_->membership().federation.value_or(topology::Federation());
    auto report = site_report(peer, *table_, load_);
    lock.unlock();
    std::string failure;
    try {
      const auto response = caller.call(peer, identity, federation.site, std::move(report));
      apply_site_response(peer, response, federation);
    } catch (const std::exception& error) {
      failure = std::string("cannot use its gateway: ") + error.what();
    }
    lock.lock();
    if (peer.site != link.peer.site) continue;
    const auto before = link.peer;
    if (failure.empty()) {
      link.peer = std::move(peer);
      link.reachable = true;
      link.last_response = Monotonic::now();
    } else {
      note_failure(link, failure);
    }
    if (link.peer.problem != before.problem) {
      log::info(link.peer.connected() ? "a site is connected" : "a site is missing",
                {{"site", before.site.name}, {"why", link.peer.problem}});
    }
    if (link.peer != before || stop.stop_requested()) rebuild();
    lock.unlock();
    sleep_for(between_calls, stop);
    lock.lock();
  }
  link.reachable = false;
  link.ended = true;
}

// Gives up on a silent site in stages. Silence alone ends a link, not the loss of its record in
// etcd, so that running work depends on neither the operator nor etcd.
void Sites::note_failure(Link& link, const std::string& failure) {
  const auto silence = Monotonic::now() - link.last_response;
  if (link.reachable && silence < lost_after) return;
  link.reachable = false;
  link.peer.problem = link.registered ? failure : "its record in etcd is gone, and we " + failure;
  if (silence > ps_kept_for) link.peer.membership.reset();
  if (silence > forgotten_after && !link.registered) link.thread.request_stop();
}

void Sites::rebuild() {
  std::vector<Peer> peers;
  for (const auto& link : links_) {
    if (!link.thread.get_stop_token().stop_requested()) peers.push_back(link.peer);
  }
  if (std::exchange(published_, peers) != peers) ++changes_;
  table_ = std::make_shared<RoutingTable>(membership_.value_or(topology::Membership()),
                                          std::move(peers), changes_, pod_ip_);
  publish_(table_);
}

}  // namespace tensor::gateway
