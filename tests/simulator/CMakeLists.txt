# Doubles of the CUDA driver and libraries, which tests find through LD_LIBRARY_PATH.

# They do a GPU's work.
add_compile_options(-O2)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_subdirectory(ptx)

add_library(simulated_cuda SHARED access.cc device.cc launch.cc memory.cc stream.cc)
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
target_include_directories(simulated_cuda PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(simulated_cuda PUBLIC opchain_cuda_headers Threads::Threads
                      PRIVATE simulated_ptx)
# Its threads outlive any handle to it.
target_link_options(simulated_cuda PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

include(${CMAKE_CURRENT_SOURCE_DIR}/cublas.cmake OPTIONAL)
include(${CMAKE_CURRENT_SOURCE_DIR}/nccl.cmake OPTIONAL)

get_directory_property(doubles BUILDSYSTEM_TARGETS)
add_custom_target(simulator)
add_dependencies(simulator ${doubles})
