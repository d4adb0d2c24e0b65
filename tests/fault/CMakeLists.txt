add_executable(fault_client client/main.cc client/program.cc client/steps.cc)
target_link_libraries(fault_client PRIVATE opchain::client fmt::fmt)
target_include_directories(fault_client PRIVATE ${PROJECT_SOURCE_DIR})
# The model touches every element of every tensor.
target_compile_options(fault_client PRIVATE -O1)
set_target_properties(fault_client PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                              ${PROJECT_BINARY_DIR}/tests/bin)

opchain_test(
  fault_test
  SOURCES fault_test.cc faults.cc footprint.cc hog.cc judge.cc storm.cc testbed.cc
          ../collective/network.cc
  LIBRARIES opchain_test_cluster)
add_dependencies(fault_test fault_client opchainctl)
