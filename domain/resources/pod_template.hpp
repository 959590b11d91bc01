// Extends a user's pod template with what a task or the gateway needs. The schema leaves templates
// opaque, so these pure functions throw InputError for a part of the wrong shape.
#pragma once

#include <string>
#include <string_view>

#include "lib/support/json_fwd.hpp"

namespace tensor::pod_template {

// The operator's and the worker's images run as this user.
inline constexpr int nonroot_user = 65532;
inline constexpr std::string_view in_spec = "spec.";

// These return a part, which they add if it is absent. `where` is the parent's path, for errors.
Json& mapping(Json& parent, const char* key, std::string_view where);
Json& list(Json& parent, const char* key, std::string_view where);
// Returns the `where` of a container.
[[nodiscard]] std::string inside(const Json& container);

// Returns whether any item has this value in this field.
[[nodiscard]] bool lists(const Json& items, const char* field, const Json& value);
// Sets those of the defaults that the object lacks.
void fill_in(Json& object, const Json& defaults);

// Returns the container of this name, which it puts first if it is absent.
Json& container_named(Json& spec, const char* name);
// Sets a variable, in place of any of the user's. It stands first, so that theirs can refer to it.
void set_variable(Json& container, const std::string& name, const char* field, Json value);
void add_port(Json& container, const char* name, int port);
void add_pull_secret(Json& spec, const std::string& name);
// Keeps a pod that runs one of our images, which are built for x86-64 alone, off Arm nodes.
void keep_to_our_architecture(Json& spec);
// Mounts a Secret's three TLS files, and names their folder in TENSOR_TLS_DIR.
void mount_tls(Json& spec, Json& container, const std::string& secret);
void add_health_probes(Json& container);
// Fills in what the `restricted` level needs, wherever the user has not chosen otherwise. An image
// of the user's own may name root as its user, so it gets ours.
void restrict(const Json& spec, Json& container, bool own_image = false);

}  // namespace tensor::pod_template
