add_executable(doomed_client doomed_client.cc)
target_link_libraries(doomed_client PRIVATE opchain::client)
set_target_properties(doomed_client PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                               ${PROJECT_BINARY_DIR}/tests/bin)

# The examples aren't part of every build, so this has their plugin again.
add_library(test_plugin MODULE ${PROJECT_SOURCE_DIR}/examples/plugin.c)
add_library(unruly_plugin MODULE unruly_plugin.cc)
target_link_libraries(test_plugin PRIVATE opchain::plugin)
target_link_libraries(unruly_plugin PRIVATE opchain::plugin)

opchain_test(
  cluster_test ON_EACH_DEVICE
  SOURCES channel_test.cc
          connection_test.cc
          failure_test.cc
          files_test.cc
          function_test.cc
          gpu_test.cc
          graph_protocol_test.cc
          library_test.cc
          membership_test.cc
          memory_test.cc
          model_test.cc
          plugin_test.cc
          protocol_test.cc
          random_program.cc
          recovery_test.cc
          ring_test.cc
          scope_test.cc
          tensor_test.cc
  LIBRARIES opchain_test_cluster)
add_dependencies(cluster_test doomed_client opchainctl test_plugin unruly_plugin)
