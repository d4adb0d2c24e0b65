opchain_test(
  ctl_test
  SOURCES ctl.cc object_test.cc transfer_test.cc workers_test.cc
  LIBRARIES opchain_test_cluster nlohmann_json::nlohmann_json)
target_compile_definitions(ctl_test PRIVATE OPCHAIN_CTL="$<TARGET_FILE:opchainctl>")
add_dependencies(ctl_test opchainctl)
