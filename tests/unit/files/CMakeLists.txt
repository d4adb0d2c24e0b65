opchain_test(
  files_test
  SOURCES folder_test.cc formats_test.cc partial_read_test.cc
  LIBRARIES opchain_files opchain_ops)
