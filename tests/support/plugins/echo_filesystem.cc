// A filesystem in which every pattern echo://... matches one name: the pattern itself.

#include <stdlib.h>
#include <string.h>
#include <tensorflow/c/experimental/filesystem/filesystem_interface.h>

template <typename Table>
static Table* zeroed() {
  return static_cast<Table*>(calloc(1, sizeof(Table)));
}

static void init(TF_Filesystem* filesystem, TF_Status* status) {}
static void cleanup(TF_Filesystem* filesystem) {}

static int match(const TF_Filesystem* filesystem, const char* pattern, char*** names,
                 TF_Status* status) {
  *names = static_cast<char**>(malloc(sizeof(char*)));
  **names = strdup(pattern);
  return 1;
}

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  info->plugin_memory_allocate = malloc;
  info->plugin_memory_free = free;
  info->num_schemes = 1;
  info->ops = zeroed<TF_FilesystemPluginOps>();
  TF_SetFilesystemVersionMetadata(info->ops);
  info->ops->scheme = strdup("echo");
  info->ops->filesystem_ops = zeroed<TF_FilesystemOps>();
  info->ops->filesystem_ops->init = init;
  info->ops->filesystem_ops->cleanup = cleanup;
  info->ops->filesystem_ops->get_matching_paths = match;
}
