add_subdirectory(collective)
add_subdirectory(compiler)
add_subdirectory(config)
add_subdirectory(devices/cpu)
add_subdirectory(devices/cuda)
add_subdirectory(host)
add_subdirectory(plugins)
add_subdirectory(runtime)
add_subdirectory(server)
add_subdirectory(transfer)
# These two add to opchain_server.
add_subdirectory(diagnosis)
add_subdirectory(metrics)

add_library(opchain_daemon STATIC run.cc)
target_link_libraries(opchain_daemon PUBLIC opchain_core PRIVATE opchain_config opchain_cuda opchain_host
                                            opchain_server spdlog::spdlog)

add_executable(opchaind main.cc)
target_link_libraries(opchaind PRIVATE opchain_daemon opchain_cpu)
if(NOT OPCHAIN_SANITIZE)
  # A small op makes three allocations, which take a seventh of its time in glibc's malloc.
  find_library(MIMALLOC_LIBRARY mimalloc REQUIRED)
  target_sources(opchaind PRIVATE mimalloc_trim.cc)
  target_link_libraries(opchaind PRIVATE ${MIMALLOC_LIBRARY})
endif()
install(TARGETS opchaind)
