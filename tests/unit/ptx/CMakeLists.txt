opchain_test(
  ptx_test
  SOURCES ptx_test.cc
  LIBRARIES opchain_ptx)
target_compile_definitions(ptx_test PRIVATE OPCHAIN_PTXAS="${OPCHAIN_PTXAS}")
