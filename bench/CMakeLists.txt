find_library(DNNL_LIBRARY dnnl REQUIRED)

add_executable(opchain_bench all_reduce_floor.cc collectives.cc gpu.cc grpc_ping.cc main.cc
                             matmul.cc memory_floor.cc scale.cc sweep.cc transfer_floors.cc
                             transfers.cc workloads.cc)
target_link_libraries(opchain_bench PRIVATE opchain_client_objects PkgConfig::highway
                                            ${DNNL_LIBRARY} OpenSSL::SSL gomp)
# It includes itself.
set_source_files_properties(all_reduce_floor.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(opchain_bench opchaind opchainctl)
