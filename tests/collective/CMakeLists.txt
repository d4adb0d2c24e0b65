opchain_test(
  collective_test ON_EACH_DEVICE
  LIBRARIES opchain_test_cluster
  SOURCES
  engine_test.cc
  failure_test.cc
  gpu_group_test.cc
  gpu_transfer_test.cc
  group_test.cc
  guard_test.cc
  hosts_test.cc
  message_test.cc
  network.cc
  pipe_test.cc
  reference.cc
  shared_memory_test.cc
  transfer_test.cc)
target_compile_definitions(collective_test PRIVATE OPCHAIN_HAS_UCC=$<BOOL:${OPCHAIN_HAS_UCC}>
                                                   OPCHAIN_HAS_NCCL=$<BOOL:${OPCHAIN_HAS_NCCL}>)
# It touches every element of every operand.
set_source_files_properties(reference.cc PROPERTIES COMPILE_OPTIONS -O1)
