#include "lib/http/connection.hpp"

#include <algorithm>
#include <cstdlib>
#include <locale>

#include <httplib.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "lib/support/text.hpp"

namespace tensor::http {
namespace {

constexpr Duration connect_timeout = Seconds(5);
constexpr const char* own_mark = "X-Own-Request";  // This header is never sent.

// cpp-httplib compiles a regex in each thread, and libstdc++ then fills this cache with no lock.
[[maybe_unused]] const bool narrow_cache_filled = [] {
  const auto& characters = std::use_facet<std::ctype<char>>(std::locale());
  for (int c = 1; c < 256; ++c) characters.narrow(static_cast<char>(c), '\0');
  return true;
}();

// Adds the rest of a certificate chain, as cpp-httplib presents only the first of a PEM text.
void add_intermediates(httplib::SSLClient& client, const std::string& pem) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> source(BIO_new_mem_buf(pem.c_str(), -1),
                                                         BIO_free);
  X509_free(PEM_read_bio_X509(source.get(), nullptr, nullptr, nullptr));
  while (X509* next = PEM_read_bio_X509(source.get(), nullptr, nullptr, nullptr)) {
    SSL_CTX_add0_chain_cert(static_cast<SSL_CTX*>(client.tls_context()), next);
  }
  ERR_clear_error();
}

// Has OpenSSL send and verify another name than the host that is dialled. cpp-httplib has one name
// for both.
void expect_name(httplib::SSLClient& client, const std::string& name) {
  auto* context = static_cast<SSL_CTX*>(client.tls_context());
  auto* checks = SSL_CTX_get0_param(context);
  if (X509_VERIFY_PARAM_set1_ip_asc(checks, name.c_str()) != 1 &&
      X509_VERIFY_PARAM_set1_host(checks, name.c_str(), name.size()) != 1) {
    throw TransportError("tls-server-name is not usable");
  }
  ERR_clear_error();
  client.enable_server_hostname_verification(false);
  SSL_CTX_set_info_callback(context, [](const SSL* starting, int step, int) {
    auto* session = const_cast<SSL*>(starting);
    if (step != SSL_CB_HANDSHAKE_START) return;
    SSL_set_tlsext_host_name(session, X509_VERIFY_PARAM_get0_host(SSL_get0_param(session), 0));
  });
}

// Loads the system's root certificates. Our OpenSSL would look for them where it was built.
void trust_system(httplib::SSLClient& client) {
  if (std::getenv("SSL_CERT_FILE") != nullptr) return;
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (SSL_CTX_load_verify_file(static_cast<SSL_CTX*>(client.tls_context()), bundle) == 1) break;
  }
  ERR_clear_error();
}

std::unique_ptr<httplib::ClientImpl> make_tls_client(const Endpoint& endpoint) {
  const auto& url = endpoint.url;
  const auto& certificate = endpoint.certificate_pem;
  const httplib::SSLClient::PemMemory identity{certificate.c_str(), certificate.size(),
                                               endpoint.key_pem.c_str(), endpoint.key_pem.size(),
                                               nullptr};
  auto client = certificate.empty()
                    ? std::make_unique<httplib::SSLClient>(url.host, url.port)
                    : std::make_unique<httplib::SSLClient>(url.host, url.port, identity);
  if (!client->is_valid()) throw TransportError("the client certificate or its key is not usable");
  add_intermediates(*client, certificate);
  if (!endpoint.server_name.empty()) expect_name(*client, endpoint.server_name);
  if (endpoint.any_name) client->enable_server_hostname_verification(false);
  if (endpoint.ca_pem.empty()) {
    trust_system(*client);
  } else {
    client->load_ca_cert_store(endpoint.ca_pem.c_str(), endpoint.ca_pem.size());
  }
  client->enable_server_certificate_verification(!endpoint.insecure);
  return client;
}

void use_proxy(httplib::ClientImpl& client, const Url& proxy) {
  client.set_proxy(proxy.host, proxy.port);
  if (const auto colon = proxy.user_info.find(':'); colon != std::string::npos) {
    client.set_proxy_basic_auth(httplib::decode_uri_component(proxy.user_info.substr(0, colon)),
                                httplib::decode_uri_component(proxy.user_info.substr(colon + 1)));
  }
}

}  // namespace

std::optional<Url> parse_url(std::string_view text) {
  Url url{.tls = text.starts_with("https://")};
  if (!url.tls && !text.starts_with("http://")) return std::nullopt;
  text.remove_prefix(text.find("//") + 2);
  auto authority = text.substr(0, text.find('/'));
  url.path = text.substr(authority.size());
  while (url.path.ends_with('/')) url.path.pop_back();
  if (const auto at = authority.rfind('@'); at != std::string_view::npos) {
    url.user_info = authority.substr(0, at);
    authority.remove_prefix(at + 1);
  }
  std::optional<std::int64_t> port = url.tls ? 443 : 80;
  if (const auto colon = authority.rfind(':');
      colon != std::string_view::npos && !authority.ends_with(']')) {
    port = parse_integer(authority.substr(colon + 1));
    authority = authority.substr(0, colon);
  }
  const bool bracketed = authority.starts_with('[') && authority.ends_with(']');
  url.host = bracketed ? authority.substr(1, authority.size() - 2) : authority;
  if (url.host.empty() || url.host.find_first_of(bracketed ? " []" : " []:") != std::string::npos ||
      !port || *port < 1 || *port > 65535) {
    return std::nullopt;
  }
  url.port = static_cast<int>(*port);
  return url;
}

struct Connection::State {
  std::unique_ptr<httplib::ClientImpl> client;
  Url url;
};

Connection::Connection(const Endpoint& endpoint) : state_(std::make_unique<State>()) {
  state_->url = endpoint.url;
  state_->client = endpoint.url.tls ? make_tls_client(endpoint)
                                    : std::make_unique<httplib::ClientImpl>(endpoint.url.host,
                                                                            endpoint.url.port);
  auto& client = *state_->client;
  client.set_keep_alive(true);
  client.set_tcp_nodelay(true);
  client.set_path_encode(false);
  client.set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  });
  if (endpoint.proxy) use_proxy(client, *endpoint.proxy);
}

Connection::~Connection() = default;

Response Connection::send(const Request& request) {
  auto& client = *state_->client;
  client.set_connection_timeout(std::min(request.timeout, connect_timeout));
  client.set_read_timeout(request.timeout);
  client.set_write_timeout(request.timeout);
  client.set_max_timeout(request.timeout);
  client.set_header_writer([&](httplib::Stream& stream, httplib::Headers& headers) -> ssize_t {
    // A proxy's CONNECT passes through here too, in the clear, and only the mark tells them apart.
    const bool is_ours = headers.erase(own_mark) > 0;
    if (is_ours && request.may_send && !request.may_send()) {
      client.stop();  // Or cpp-httplib would wait for an answer all the same.
      return 0;
    }
    // The body goes along with the headers, which saves a TLS record and a packet.
    const bool has_body = is_ours && !request.body.empty();
    if (has_body) {
      headers.erase("Content-Length");
      headers.emplace("Content-Length", std::to_string(request.body.size()));
    }
    std::string text;
    for (const auto& [name, value] : headers) text += name + ": " + value + "\r\n";
    return stream.write(text + "\r\n" + (has_body ? request.body : ""));
  });

  Response response;
  bool receiver_stopped = false;
  bool too_large = false;
  httplib::Request sent;
  sent.method = request.method;
  sent.path = state_->url.path + request.target;
  sent.start_time_ = Monotonic::now();
  for (const auto& [name, value] : request.headers) sent.set_header(name, value);
  sent.set_header(own_mark, "1");
  sent.response_handler = [&](const httplib::Response& start) {
    response.status = start.status;
    return true;
  };
  sent.content_receiver = [&](const char* data, std::size_t size, std::size_t, std::size_t) {
    if (request.receive && response.status == 200) {
      receiver_stopped = !request.receive({data, size});
      return !receiver_stopped;
    }
    response.body.append(data, size);
    too_large = response.body.size() > request.max_body_bytes;
    return !too_large;
  };

  httplib::Response received;
  auto error = httplib::Error::Success;
  if (!client.send(sent, received, error) && !receiver_stopped) {
    throw TransportError(host_port(state_->url.host, state_->url.port) + ": " +
                         (too_large ? "The response is too large" : httplib::to_string(error)));
  }
  response.status = received.status;
  if (const auto wait = parse_integer(received.get_header_value("Retry-After"))) {
    response.retry_after = Seconds(*wait);
  }
  return response;
}

void Connection::interrupt() { state_->client->stop(); }

}  // namespace tensor::http
