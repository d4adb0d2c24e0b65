add_library(noisy_plugin MODULE noisy_plugin.cc)
target_link_libraries(noisy_plugin PRIVATE opchain::plugin)

opchain_test(
  metrics_test
  SOURCES ../ctl/ctl.cc host_test.cc log_test.cc metrics_test.cc names_test.cc port_test.cc
          scraper.cc
  LIBRARIES opchain_test_cluster absl::time nlohmann_json::nlohmann_json OpenSSL::SSL)
add_dependencies(metrics_test noisy_plugin opchainctl)
set_source_files_properties(
  metrics_test.cc PROPERTIES COMPILE_DEFINITIONS
                             OPCHAIN_MONITORING_DOC="${PROJECT_SOURCE_DIR}/docs/monitoring.md")
