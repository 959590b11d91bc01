// The `render` command prints the objects that the operator's own builders make for a manifest.

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/manifest/schema.hpp"
#include "cli/output.hpp"
#include "domain/resources/desired.hpp"
#include "domain/resources/scheduling.hpp"
#include "domain/view/worker_image.hpp"

namespace tensor::cli {
namespace {

// Returns the cluster as the operator would see it once it had created the pools.
ClusterView fresh_view(api::Cluster cluster) {
  ClusterView view{std::make_shared<api::Cluster>(std::move(cluster))};
  for (const auto& job : view.cluster->spec.jobs) {
    const auto object = pool_object(*view.cluster, pool_spec(*view.cluster, job, nullptr));
    view.jobs[job.name].pool = std::make_shared<api::Pool>(api::parse_pool(object));
  }
  return view;
}

WorkerImage offline_image(const api::Job& job, const Settings& settings) {
  return choose_worker_image(job, settings, [](const DeviceClaim&) { return std::nullopt; });
}

RevisionSpec first_revision_spec(const api::Job& job, const Settings& settings) {
  return pinned_revision_spec(job, {}, {}, offline_image(job, settings).image);
}

// Refuses the templates that the API server would accept, but the operator report as invalid.
void check_templates(const Manifest& manifest, const ClusterView& view, const Settings& settings) {
  Findings faults;
  const auto try_to = [&](const std::string& pointer, const std::function<Json()>& make) {
    try {
      make();
    } catch (const InputError& error) {
      faults.push_back({pointer, std::string("the operator would refuse this: ") + error.what()});
    }
  };
  try_to("/spec/gateway/template", [&] { return gateway_deployment(*view.cluster, settings, {}); });
  int position = 0;
  for (const auto& job : view.cluster->spec.jobs) {
    const auto pointer = fmt::format("/spec/jobs/{}/template", position++);
    const auto revision_spec = first_revision_spec(job, settings);
    try_to(pointer, [&] { return task_pod(view, job, revision_spec, 0, settings); });
    if (const auto chosen = offline_image(job, settings); !chosen.unread_claim.empty()) {
      tell("warning",
           manifest.describe({pointer, "claims a device through " + chosen.unread_claim +
                                           ", whose device class cannot be known offline; this "
                                           "shows the image for an NVIDIA GPU, and the operator "
                                           "will go by the class"}));
    } else if (chosen.wastes_gpu) {
      tell("warning",
           manifest.describe({pointer,
                              "asks for a GPU, but the default worker image is "
                              "CPU-only; for NVIDIA's, set the chart's gpuWorkerImage"}));
    }
  }
  manifest.refuse(faults);
}

void print_objects(const ClusterView& view, const Settings& settings, ObjectPrinter& printer) {
  const auto& cluster = *view.cluster;
  const auto membership = current_membership(view, settings);
  const GatewaySurroundings unknown;
  const auto children = desired(view, settings, membership, unknown);
  std::vector objects{children.network_policy, children.service, children.membership};
  objects.insert(objects.end(), children.gateway.begin(), children.gateway.end());
  for (const auto& object : objects) {
    if (object.make) printer.add(object.make());
  }
  if (cluster.spec.scheduling) printer.add(pod_group(view, *cluster.spec.scheduling));
  for (const auto& spec : children.pools) {
    const auto& job = *cluster.spec.job(spec.job);
    const auto& pool = *view.pool(job.name);
    const auto revision_spec = first_revision_spec(job, settings);
    const int size = view.active() ? spec.replicas : 0;
    printer.add(pool_object(cluster, spec));
    printer.add(revision_object(pool, revision_spec, 1));
    if (const auto budget = desired_budget(pool, job, size); budget.make)
      printer.add(budget.make());
    for (int index = 0; index < size; ++index) {
      printer.add(task_pod(view, job, revision_spec, index, settings));
    }
  }
}

}  // namespace

void render(const Options& options) {
  std::vector<ClusterView> views;
  bool unchecked = false;
  for (const auto& manifest : read_manifests(options.file, api::clusters.kind)) {
    const auto& view = views.emplace_back(fresh_view(admitted_cluster(manifest, options.ns)));
    check_templates(manifest, view, options.settings);
    unchecked |=
        view.cluster->spec.allow_from != "[]" || view.cluster->spec.gateway.pod_template != "{}";
    for (const auto& job : view.cluster->spec.jobs) unchecked |= job.pod_template != "{}";
  }
  ObjectPrinter printer(options.output);
  for (const auto& view : views) print_objects(view, options.settings, printer);
  printer.finish();
  if (unchecked) {
    tell("note",
         "the inside of a pod template, or of allowFrom, cannot be checked offline; pipe this "
         "output to `kubectl create --dry-run=server -f -` for that");
  }
}

}  // namespace tensor::cli
