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

# This code only builds IR, so optimising it would lengthen the build and gain nothing. LLVM's
# headers poison memory under AddressSanitizer that its uninstrumented libraries then use.
function(build_on_llvm target)
  target_include_directories(${target} SYSTEM PRIVATE ${llvm_include})
  target_compile_options(${target} PRIVATE -O0 -fno-sanitize=address)
endfunction()

add_library(opchain_generator OBJECT emitters.cc folds.cc formulas.cc host_kernel.cc jit.cc
                                     kernel_folder.cc vector_builder.cc)
build_on_llvm(opchain_generator)
target_link_libraries(opchain_generator PRIVATE opchain_ops)

add_library(opchain_compiler STATIC compilation.cc expression.cc kernel_cache.cc nest.cc
                                    reduction_axes.cc)
target_include_directories(opchain_compiler SYSTEM PRIVATE ${llvm_include})
target_link_libraries(opchain_compiler PUBLIC opchain_ops
                      PRIVATE opchain_generator ${llvm_libraries} z zstd ${CMAKE_DL_LIBS})

if(OPCHAIN_HAS_CUDA)
  execute_process(COMMAND ${LLVM_CONFIG} --link-static --libfiles nvptxcodegen linker
                  OUTPUT_VARIABLE nvptx_libraries COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(nvptx_libraries UNIX_COMMAND "${nvptx_libraries}")

  add_library(opchain_ptx STATIC gpu_kernel.cc gpu_thread.cc ptx.cc)
  build_on_llvm(opchain_ptx)
  target_link_libraries(opchain_ptx PUBLIC opchain_compiler PRIVATE ${nvptx_libraries} z zstd)
  set_source_files_properties(
    ptx.cc PROPERTIES COMPILE_DEFINITIONS OPCHAIN_LIBDEVICE="${OPCHAIN_LIBDEVICE}"
                      OBJECT_DEPENDS ${OPCHAIN_LIBDEVICE})
endif()
