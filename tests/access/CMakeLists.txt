opchain_test(
  access_test
  SOURCES strangers_test.cc supervision_test.cc tokens_test.cc
  LIBRARIES opchain_test_cluster)
