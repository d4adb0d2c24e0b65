opchain_test(
  ctl_test ON_EACH_DEVICE
  SOURCES ctl.cc listing_test.cc object_test.cc operations_test.cc top_test.cc transfer_test.cc
          workers_test.cc
  LIBRARIES opchain_test_cluster nlohmann_json::nlohmann_json)
add_dependencies(ctl_test opchainctl)
