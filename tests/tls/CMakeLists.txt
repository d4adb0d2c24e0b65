opchain_test(tls_test SOURCES files_test.cc refusal_test.cc traffic_test.cc
             LIBRARIES opchain_test_cluster OpenSSL::Crypto)
add_dependencies(tls_test opchainctl)
