add_subdirectory(compiler)
add_subdirectory(config)
add_subdirectory(devices/cpu)
add_subdirectory(host)
add_subdirectory(runtime)
add_subdirectory(server)
add_subdirectory(transfer)

add_library(opchain_daemon STATIC run.cc)
target_link_libraries(opchain_daemon PUBLIC opchain_core PRIVATE opchain_config opchain_host
                                            opchain_server spdlog::spdlog)

add_executable(opchaind main.cc)
target_link_libraries(opchaind PRIVATE opchain_daemon opchain_cpu)
install(TARGETS opchaind)
