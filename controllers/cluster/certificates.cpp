#include "controllers/cluster/certificates.hpp"

#include "lib/kube/secret.hpp"
#include "lib/support/hash.hpp"
#include "lib/support/parallel.hpp"
#include "lib/tls/authority.hpp"

namespace tensor::controllers {
namespace {

constexpr Seconds usual_interval{10};
// The interval grows by this for each cluster, so that all of them cost a few reads a second.
constexpr Duration interval_per_cluster{250};
constexpr auto authority_lifetime = std::chrono::days(3650);
constexpr const char* certificate_annotation = "tensor-operator.dev/certificate";

struct Unusable {
  Problem problem;
};

// Runs `work`, and blames the Secret for what is wrong with its files.
auto blaming(const std::string& secret, const auto& work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw Unusable{{reason::invalid_secret, "the Secret " + secret + ": " + error.what()}};
  }
}

// Reads and writes one cluster's Secrets, for one reconcile.
class Secrets {
 public:
  Context& context;
  const api::Cluster& cluster;
  Time now;

  // Checks the user's own Secret. Returns nothing if the chart's manageSecrets forbids reading it.
  std::optional<tls::Identity> check_users() {
    const auto name = cluster.tls_secret();
    Json secret;
    try {
      secret = find(name);
    } catch (const kube::ApiError& error) {
      if (error.status() == 403) return std::nullopt;
      throw;
    }
    if (secret.is_null()) {
      throw Unusable{{reason::invalid_secret, "the Secret " + name + " does not exist"}};
    }
    auto identity = kube::identity_in(secret);
    blaming(name, [&] { return tls::check(identity, now); });
    return identity;
  }

  // Creates a new cluster's Secrets without reading first. Returns nothing if one already exists.
  std::optional<tls::Identity> make_own() try {
    const auto name = cluster.tls_secret();
    const auto authority = make_authority();
    auto identity = issue(authority);
    store(name + "-ca", nullptr, authority);
    store(name, nullptr, identity);
    return identity;
  } catch (const kube::ApiError& error) {
    if (!error.already_exists()) throw;
    return std::nullopt;
  }

  tls::Identity ensure_own() {
    const auto name = cluster.tls_secret();
    const auto secret = find(name);
    if (!secret.is_null() && !belongs_to(cluster.meta, secret))
      throw Unusable{name_taken(kube::secrets, name)};
    const auto authority_name = name + "-ca";
    const auto authority = ensure_authority(authority_name);
    auto identity = kube::identity_in(secret);
    if (identity.ca == authority.ca && lasts(identity)) return identity;
    identity = blaming(authority_name, [&] {
      auto made = issue(authority);
      tls::check(made, now);
      return made;
    });
    store(name, secret, identity);
    context.events.record(api::clusters, cluster.meta,
                          {false, "CertificateIssued", "wrote a new certificate to " + name});
    return identity;
  }

 private:
  [[nodiscard]] tls::Identity make_authority() const {
    return tls::make_authority({cluster.meta.key.name + " CA", {}, now, authority_lifetime});
  }

  [[nodiscard]] tls::Identity issue(const tls::Identity& authority) const {
    const auto addressing = context.settings.addressing(cluster);
    return tls::issue(authority, {cluster.meta.key.name,
                                  {"*." + addressing.subdomain(), addressing.gateway_host()},
                                  now,
                                  context.settings.certificate_lifetime});
  }

  Json find(const std::string& name) {
    return context.client.find(kube::secrets.path({cluster.meta.key.ns, name}));
  }

  [[nodiscard]] bool lasts(const tls::Identity& identity) const {
    try {
      return tls::check(identity, now) - now > context.settings.certificate_lifetime / 3;
    } catch (const InputError&) {
      return false;
    }
  }

  // Returns the CA, made or renewed if need be. One that the user supplied is never changed.
  tls::Identity ensure_authority(const std::string& name) {
    const auto secret = find(name);
    const auto meta = kube::parse_meta(secret);
    if (meta.owner_name == cluster.meta.key.name && meta.owner_uid != cluster.meta.uid) {
      throw Unusable{name_taken(kube::secrets, name)};  // It is about to be garbage-collected.
    }
    auto authority = kube::identity_in(secret);
    if (authority.ca.empty()) authority.ca = authority.certificate;
    const auto expiry = [&] { return tls::expiry(authority.certificate); };
    if (!secret.is_null() &&
        (meta.owner_uid != cluster.meta.uid ||
         blaming(name, expiry) - now > context.settings.certificate_lifetime)) {
      return authority;
    }
    authority = make_authority();
    store(name, secret, authority);
    return authority;
  }

  void store(const std::string& name, Json secret, const tls::Identity& identity) {
    const bool is_new = secret.is_null();
    if (is_new) secret = owned_object(kube::secrets, name, cluster);
    kube::store_identity(secret, identity);
    const auto& ns = cluster.meta.key.ns;
    if (is_new) {
      context.client.create(kube::secrets.collection(ns), secret);
    } else {
      context.client.replace(kube::secrets.path({ns, name}), secret);
    }
  }
};

// Annotates the pods, so that kubelets refresh their Secret now, and not within about a minute.
void refresh_mounts(Context& context, const api::Cluster& cluster, const std::string& hash) {
  const auto& [ns, name] = cluster.meta.key;
  auto pods = context.caches.pods.named({ns, name + "-"});
  std::erase_if(pods, [&](const auto& pod) { return pod->cluster != name || pod->exit; });
  const Json patch{{"metadata", {{"annotations", {{certificate_annotation, hash}}}}}};
  parallel_for(pods.size(), reads_at_once, [&](std::size_t i) {
    try {
      context.client.merge_patch(kube::pods.path(pods[i]->meta.key), patch);
    } catch (const kube::ApiError& error) {
      if (!error.not_found() && !error.refused()) throw;
    }
  });
}

}  // namespace

std::optional<Problem> Certificates::ensure(Context& context, const api::Cluster& cluster,
                                            Time now) {
  if (now < due_) return problem_;
  std::optional<tls::Identity> identity;
  problem_.reset();
  try {
    Secrets secrets{context, cluster, now};
    const bool is_own = cluster.spec.tls.secret_name.empty();
    if (is_own && due_ == Time() && is_new(cluster)) identity = secrets.make_own();
    if (!identity) identity = is_own ? secrets.ensure_own() : secrets.check_users();
  } catch (const Unusable& unusable) {
    problem_ = unusable.problem;
  } catch (const kube::ApiError& error) {
    problem_ = problem_of(kube::secrets, cluster.tls_secret(), error);
    if (error.mentions("resource \"secrets\"")) {
      problem_->message +=
          "; set the chart's manageSecrets, or make the cluster with tls.secretName or with "
          "tls.enabled: false";
    }
  }
  if (identity) {
    const auto hash = short_hash(identity->ca + identity->certificate);
    if (!seen_.empty() && hash != seen_) refresh_mounts(context, cluster, hash);
    seen_ = hash;
  }
  const auto shared = interval_per_cluster * static_cast<int>(context.caches.clusters.all().size());
  const auto interval = std::min<Duration>(std::max<Duration>(usual_interval, shared),
                                           context.settings.certificate_lifetime / 12);
  due_ = now + (problem_ ? Seconds(2) : interval);
  return problem_;
}

}  // namespace tensor::controllers
