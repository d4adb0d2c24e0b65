add_library(opchain_delayed_device STATIC ../support/delayed_copier.cc
                                          ../support/delayed_device.cc)
target_link_libraries(opchain_delayed_device PUBLIC opchain_ops)

opchain_test(
  device_test
  SOURCES compiler_test.cc
          cpu_device_test.cc
          matmul_test.cc
          movement_test.cc
          pointwise_test.cc
          reduction_test.cc
          rig.cc
          stream_test.cc
  LIBRARIES opchain_cpu opchain_delayed_device)
# It touches every element of every operand.
set_source_files_properties(rig.cc PROPERTIES COMPILE_OPTIONS -O1)
