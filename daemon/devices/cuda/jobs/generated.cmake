target_sources(opchain_cuda PRIVATE jobs/generated.cc jobs/pointwise.cc jobs/reduction.cc)
target_link_libraries(opchain_cuda PRIVATE opchain_ptx)
