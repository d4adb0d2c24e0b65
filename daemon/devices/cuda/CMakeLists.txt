if(NOT OPCHAIN_HAS_CUDA)
  add_library(opchain_cuda STATIC absent.cc)
  target_link_libraries(opchain_cuda PUBLIC opchain_ops)
  return()
endif()

add_library(opchain_cuda STATIC context.cc copier.cc driver.cc gpu.cc lane.cc lanes.cc launches.cc ledger.cc
                                pinned_pool.cc side_stream.cc stream.cc window.cc)
target_link_libraries(opchain_cuda PUBLIC opchain_ops opchain_cuda_headers
                      PRIVATE opchain_compiler opchain_system ${CMAKE_DL_LIBS})
include(jobs/generated.cmake)
include(kernels/builtins.cmake)
