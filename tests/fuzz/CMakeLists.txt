add_library(opchain_fuzz_files STATIC choices.cc files.cc)
target_link_libraries(opchain_fuzz_files PUBLIC opchain_files)

add_library(
  opchain_fuzz STATIC
  bulk.cc
  bulk_frames.cc
  bulk_requests.cc
  calls.cc
  damage.cc
  graphs.cc
  groups.cc
  guarded_device.cc
  ops.cc
  rig.cc
  script.cc
  simulated_loop.cc
  unruly_end.cc)
target_link_libraries(opchain_fuzz PUBLIC opchain_fuzz_files opchain_collective opchain_cpu
                                          opchain_server spdlog::spdlog)

if(NOT OPCHAIN_SANITIZE MATCHES fuzzer)
  opchain_test(fuzz_tests SOURCES findings_test.cc limits_test.cc seeds_test.cc
               LIBRARIES opchain_fuzz opchain_test_cluster)
  return()
endif()

function(add_fuzzer name target library)
  # Unlike tests, these run for longer than they compile.
  target_compile_options(${library} PRIVATE -O1)
  add_executable(fuzz_${name} entry.cc)
  target_compile_definitions(fuzz_${name} PRIVATE FUZZ_TARGET=${target})
  target_link_libraries(fuzz_${name} PRIVATE ${library})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

add_fuzzer(files kFiles opchain_fuzz_files)
add_fuzzer(ops kOps opchain_fuzz)
add_fuzzer(graphs kGraphs opchain_fuzz)
add_fuzzer(bulk kBulk opchain_fuzz)
