// The `import` command prints the TensorCluster for each TFJob in a file.

#include "cli/commands.hpp"
#include "cli/manifest/tfjob.hpp"
#include "cli/output.hpp"

namespace tensor::cli {

void import_tfjobs(const Options& options) {
  std::vector<Json> clusters;
  for (const auto& manifest : read_manifests(options.file, "TFJob")) {
    auto [cluster, warnings] = convert_tfjob(manifest);
    for (const auto& warning : warnings) tell("warning", manifest.describe(warning));
    if (!options.ns.empty()) cluster["metadata"]["namespace"] = options.ns;
    clusters.push_back(std::move(cluster));
  }
  if (clusters.size() == 1 && options.output == "json") return print(to_json(clusters[0]));
  ObjectPrinter printer(options.output);
  for (const auto& cluster : clusters) printer.add(cluster);
  printer.finish();
}

}  // namespace tensor::cli
