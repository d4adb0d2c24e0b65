find_library(DNNL_LIBRARY dnnl REQUIRED)

add_executable(opchain_bench grpc_ping.cc main.cc matmul.cc workloads.cc)
target_link_libraries(opchain_bench PRIVATE opchain_client_objects ${DNNL_LIBRARY} gomp)
add_dependencies(opchain_bench opchaind)
