add_library(simulated_cublas SHARED cublas.cc)
set_target_properties(simulated_cublas PROPERTIES OUTPUT_NAME cublasLt SUFFIX .so.13)
target_link_libraries(simulated_cublas PRIVATE simulated_cuda)
