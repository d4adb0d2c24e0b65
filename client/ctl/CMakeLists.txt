add_executable(
  opchainctl
  admin_client.cc
  drain.cc
  job.cc
  main.cc
  object.cc
  object_list.cc
  printer.cc
  records.cc
  screen.cc
  session.cc
  status.cc
  top.cc
  value.cc
  watch.cc
  workers.cc)
target_link_libraries(opchainctl PRIVATE opchain_client_objects CLI11::CLI11
                                         nlohmann_json::nlohmann_json)
add_subdirectory(completion)
add_subdirectory(credentials)
add_subdirectory(diagnosis)
install(TARGETS opchainctl)
