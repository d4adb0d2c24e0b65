opchain_test(
  credentials_test
  SOURCES connect_test.cc create_test.cc
  LIBRARIES opchain_test_cluster OpenSSL::Crypto)
add_dependencies(credentials_test opchainctl)
