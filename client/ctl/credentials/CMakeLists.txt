find_package(yaml-cpp REQUIRED)

target_sources(opchainctl PRIVATE certificates.cc create.cc folder_change.cc request.cc
                                  token_list.cc)
# yaml-cpp's target got its namespace in 0.8.
target_link_libraries(
  opchainctl PRIVATE OpenSSL::Crypto
                     $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
