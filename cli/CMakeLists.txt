# `render` takes its defaults and its checks from the CRD itself.
set(crd_file ${PROJECT_SOURCE_DIR}/crds/tensorclusters.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${crd_file})
file(READ ${crd_file} crd)
file(CONFIGURE OUTPUT crd.inc CONTENT "R\"crd(@crd@)crd\"" @ONLY)

# conda-forge has no libcsv. The system's header is copied, as its folder would shadow conda's.
find_file(CSV_HEADER csv.h PATHS /usr/include REQUIRED)
find_library(CSV_LIBRARY libcsv.a PATHS /usr/lib/x86_64-linux-gnu /usr/lib64 REQUIRED)
file(COPY ${CSV_HEADER} DESTINATION ${PROJECT_BINARY_DIR}/libcsv)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/libcsv)

# These need no cluster.
set(offline output.cpp manifest/manifest.cpp manifest/schema.cpp manifest/rules.cpp
  manifest/tfjob.cpp status/status_report.cpp status/activity_report.cpp ops/profile.cpp)
set(program main.cpp cluster/session.cpp commands/status.cpp commands/serverdef.cpp
  commands/scale.cpp commands/suspend.cpp commands/restart.cpp commands/rollout.cpp
  commands/logs.cpp commands/forward.cpp cluster/tls_front.cpp
  cluster/port_forward.cpp cluster/gateway_link.cpp commands/disconnect.cpp commands/ops.cpp
  commands/render.cpp commands/import.cpp)
tensor_library(cli-offline ${offline} simulate/records.cpp simulate/header.cpp simulate/numbers.cpp
  simulate/dates.cpp simulate/trace.cpp simulate/simulation.cpp simulate/plot.cpp
  LINKS resources ops-proto hpa yaml re2::re2 absl::time ${CSV_LIBRARY})
tensor_program(kubectl-tensor ${program} commands/simulate.cpp LINKS cli-offline kube net
  CLI11::CLI11)
# Only a trace is long enough for speed to matter, and -O1 compiles much sooner.
set_source_files_properties(${offline} ${program} PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(commands/ops.cpp ops/profile.cpp PROPERTIES
  COMPILE_OPTIONS "-O1;-fno-sanitize=thread") # As for server-def.
# The name under which kubectl asks a plugin for completions.
add_custom_command(TARGET kubectl-tensor POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  kubectl-tensor $<TARGET_FILE_DIR:kubectl-tensor>/kubectl_complete-tensor)
tensor_test(cli-test cli_test.cpp LINKS cli-offline)
