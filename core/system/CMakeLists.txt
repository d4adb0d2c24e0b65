add_library(opchain_system STATIC address.cc environment.cc private_folder.cc resources.cc
                                  secrets.cc shared_file.cc small_file.cc socket_address.cc
                                  tls_files.cc)
target_link_libraries(opchain_system PUBLIC opchain_core PRIVATE OpenSSL::Crypto)
