# `render` takes its defaults and its checks from the CRD itself.
set(crd_file ${PROJECT_SOURCE_DIR}/crds/tensorclusters.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${crd_file})
file(READ ${crd_file} crd)
file(CONFIGURE OUTPUT crd.inc CONTENT "R\"crd(@crd@)crd\"" @ONLY)

# These need no cluster.
tensor_library(cli-offline output.cpp manifest.cpp schema.cpp rules.cpp render.cpp import.cpp
  trace.cpp simulate.cpp plot.cpp status_report.cpp LINKS objects yaml)
tensor_program(kubectl-tensor main.cpp session.cpp inspect.cpp steer.cpp rollout.cpp logs.cpp
  forward.cpp LINKS cli-offline kube CLI11::CLI11)
# Only a trace is long enough for speed to matter, and -O1 compiles much sooner.
set_source_files_properties(main.cpp session.cpp inspect.cpp steer.cpp rollout.cpp logs.cpp
  forward.cpp schema.cpp rules.cpp render.cpp import.cpp status_report.cpp
  PROPERTIES COMPILE_OPTIONS -O1)
# The name under which kubectl asks a plugin for completions.
add_custom_command(TARGET kubectl-tensor POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  kubectl-tensor $<TARGET_FILE_DIR:kubectl-tensor>/kubectl_complete-tensor)
tensor_test(cli-test cli_test.cpp LINKS cli-offline)
