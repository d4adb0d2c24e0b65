add_library(opchain_delayed_device STATIC ../support/delayed_copier.cc
                                          ../support/delayed_device.cc)
target_link_libraries(opchain_delayed_device PUBLIC opchain_ops)

opchain_test(
  device_test ON_EACH_DEVICE
  SOURCES against_cpu_test.cc
          compiler_test.cc
          cpu_device_test.cc
          generated_test.cc
          matmul_test.cc
          mirrored_device.cc
          movement_test.cc
          pointwise_test.cc
          reduction_test.cc
          rig.cc
          stream_test.cc
  LIBRARIES opchain_cpu opchain_cuda opchain_delayed_device)
# It touches every element of every operand.
set_source_files_properties(rig.cc PROPERTIES COMPILE_OPTIONS -O1)
