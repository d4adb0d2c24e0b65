add_executable(delayed_opchaind delayed_daemon.cc)
target_link_libraries(delayed_opchaind PRIVATE opchain_daemon opchain_cpu opchain_delayed_device)
set_target_properties(delayed_opchaind PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                  ${PROJECT_BINARY_DIR}/tests/bin)

# What tests against real workers need.
add_library(opchain_test_cluster STATIC authority.cc process.cc proxy.cc worker_process.cc)
target_link_libraries(opchain_test_cluster PUBLIC opchain_client_objects Catch2::Catch2
                      PRIVATE OpenSSL::Crypto)
add_dependencies(opchain_test_cluster opchaind delayed_opchaind)
