if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  message(FATAL_ERROR "The kernel generator supports only x86-64 so far")
endif()

# LLVM's own CMake package is slow to load, and needs libraries that these components don't.
find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config REQUIRED)
execute_process(COMMAND ${LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_include
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${LLVM_CONFIG} --link-static --libfiles orcjit x86codegen
                OUTPUT_VARIABLE llvm_libraries COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(llvm_libraries UNIX_COMMAND "${llvm_libraries}")

set(generator emitters.cc folds.cc formulas.cc host_kernel.cc jit.cc vector_builder.cc)
add_library(opchain_compiler STATIC ${generator} compilation.cc expression.cc kernel_cache.cc
                                    kernel_folder.cc nest.cc reduction_axes.cc)
target_include_directories(opchain_compiler SYSTEM PRIVATE ${llvm_include})
target_link_libraries(opchain_compiler PUBLIC opchain_ops PRIVATE ${llvm_libraries} z zstd
                                                                  ${CMAKE_DL_LIBS})
# This code only builds IR, so optimising it would lengthen the build and gain nothing. LLVM's
# headers poison memory under AddressSanitizer that its uninstrumented libraries then use.
set_source_files_properties(${generator} kernel_folder.cc
                            PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=address")

if(OPCHAIN_HAS_CUDA)
  execute_process(COMMAND ${LLVM_CONFIG} --link-static --libfiles nvptxcodegen linker
                  OUTPUT_VARIABLE nvptx_libraries COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(nvptx_libraries UNIX_COMMAND "${nvptx_libraries}")

  add_library(opchain_ptx STATIC gpu_kernel.cc gpu_thread.cc ptx.cc)
  target_include_directories(opchain_ptx SYSTEM PRIVATE ${llvm_include})
  target_link_libraries(opchain_ptx PUBLIC opchain_compiler PRIVATE ${nvptx_libraries} z zstd)
  set_source_files_properties(gpu_kernel.cc gpu_thread.cc ptx.cc
                              PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=address")
  set_source_files_properties(
    ptx.cc PROPERTIES COMPILE_DEFINITIONS OPCHAIN_LIBDEVICE="${OPCHAIN_LIBDEVICE}"
                      OBJECT_DEPENDS ${OPCHAIN_LIBDEVICE})
endif()
