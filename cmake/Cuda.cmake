# Finds the CUDA Toolkit. Nothing links against it: the worker loads the driver and the libraries
# when it needs them. Sets OPCHAIN_HAS_CUDA, and then OPCHAIN_NVCC, OPCHAIN_PTXAS and
# OPCHAIN_LIBDEVICE.

set(OPCHAIN_CUDA AUTO CACHE STRING "Build the CUDA device: ON, OFF, or AUTO if there is a Toolkit")
set(OPCHAIN_HAS_CUDA OFF)
if(NOT OPCHAIN_CUDA)
  return()
endif()

if(OPCHAIN_CUDA STREQUAL "AUTO")
  find_package(CUDAToolkit 13 QUIET)
else()
  find_package(CUDAToolkit 13 REQUIRED)
endif()
if(NOT CUDAToolkit_FOUND)
  return()
endif()

set(OPCHAIN_HAS_CUDA ON)
# nvcc 13 reads the headers of GCC 15 at most. It makes only device code here, so any will do.
find_program(OPCHAIN_NVCC_HOST NAMES g++-15 g++-14 g++-13 g++-12 REQUIRED)
set(OPCHAIN_NVCC ${CUDAToolkit_NVCC_EXECUTABLE} --compiler-bindir=${OPCHAIN_NVCC_HOST})
find_program(OPCHAIN_PTXAS ptxas HINTS ${CUDAToolkit_BIN_DIR} REQUIRED)
find_file(OPCHAIN_LIBDEVICE libdevice.10.bc HINTS ${CUDAToolkit_BIN_DIR}/../nvvm/libdevice REQUIRED)

add_library(opchain_cuda_headers INTERFACE)
target_include_directories(opchain_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
