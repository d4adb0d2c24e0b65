if(OPCHAIN_HAS_CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()

if(OPCHAIN_HAS_CUDA AND NCCL_INCLUDE_DIR)
  set(OPCHAIN_HAS_NCCL ON CACHE INTERNAL "Whether the NCCL engine is built")
  target_sources(opchain_collective PRIVATE communicator.cc library.cc nccl_engine.cc steps.cc)
  # It is loaded on first use, and not linked.
  target_include_directories(opchain_collective SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(opchain_collective PRIVATE opchain_cuda ${CMAKE_DL_LIBS})
else()
  set(OPCHAIN_HAS_NCCL OFF CACHE INTERNAL "Whether the NCCL engine is built")
  target_sources(opchain_collective PRIVATE absent.cc)
endif()
