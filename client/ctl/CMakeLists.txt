add_executable(
  opchainctl
  admin_client.cc
  main.cc
  object.cc
  printer.cc
  records.cc
  session.cc
  status.cc
  value.cc
  workers.cc)
target_link_libraries(opchainctl PRIVATE opchain_client_objects CLI11::CLI11
                                         nlohmann_json::nlohmann_json)
add_subdirectory(credentials)
add_subdirectory(diagnosis)
install(TARGETS opchainctl)
