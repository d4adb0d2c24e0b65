add_executable(
  collective_test
  engine_test.cc
  failure_test.cc
  group_test.cc
  guard_test.cc
  hosts_test.cc
  message_test.cc
  network.cc
  pipe_test.cc
  reference.cc
  shared_memory_test.cc
  transfer_test.cc)
target_link_libraries(collective_test PRIVATE opchain_test_main opchain_test_cluster)
set_target_properties(collective_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                 ${PROJECT_BINARY_DIR}/tests/bin)
target_compile_definitions(collective_test PRIVATE OPCHAIN_HAS_UCC=$<BOOL:${OPCHAIN_HAS_UCC}>)
# It touches every element of every operand.
set_source_files_properties(reference.cc PROPERTIES COMPILE_OPTIONS -O1)
# The status is that of tests/support/skip.h.
catch_discover_tests(collective_test PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
