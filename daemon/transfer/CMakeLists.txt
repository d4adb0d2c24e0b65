add_library(opchain_staging STATIC slot_pool.cc staging.cc)
target_link_libraries(opchain_staging PUBLIC opchain_core)

add_library(opchain_transfer STATIC bulk_peers.cc carrier.cc grpc_peers.cc local_copies.cc
                                    tunnel.cc windows.cc)
target_link_libraries(opchain_transfer PUBLIC opchain_proto opchain_runtime opchain_staging)
