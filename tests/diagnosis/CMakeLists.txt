opchain_test(
  diagnosis_test
  SOURCES ../ctl/ctl.cc trace_test.cc why_test.cc
  LIBRARIES opchain_test_cluster nlohmann_json::nlohmann_json)
add_dependencies(diagnosis_test opchainctl)
