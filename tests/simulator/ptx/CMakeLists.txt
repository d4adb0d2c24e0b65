add_library(simulated_ptx STATIC
  bits.cc
  collectives.cc
  comparisons.cc
  conversions.cc
  decoder.cc
  floats.cc
  integers.cc
  machine.cc
  memory.cc
  module.cc
  operands.cc
  precision.cc
  tokens.cc)
# Every kernel of every test runs through it.
target_compile_options(simulated_ptx PRIVATE -O2 -fno-math-errno)
set_target_properties(simulated_ptx PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                         CXX_VISIBILITY_PRESET hidden)
