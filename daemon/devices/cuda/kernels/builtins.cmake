# Each module becomes a fat binary, which jobs/builtins.cc embeds. The driver compiles its PTX for
# GPUs after sm_90; that stays uncompressed for the tests' simulator to read.
set(fatbins)
foreach(module movement indexing scan sort product)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${module}.fatbin)
  add_custom_command(
    OUTPUT ${fatbin}
    COMMAND
      ${OPCHAIN_NVCC} --fatbin -std=c++20 --fmad=false --expt-relaxed-constexpr --cudart=none
      --gpu-architecture=compute_80 --gpu-code=sm_80,sm_90,compute_80 --compress-mode=none
      --Werror=all-warnings -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/core/include -DNDEBUG
      -MD -MF ${fatbin}.d -o ${fatbin} ${CMAKE_CURRENT_LIST_DIR}/${module}.cu
    DEPENDS ${CMAKE_CURRENT_LIST_DIR}/${module}.cu
    DEPFILE ${fatbin}.d
    COMMENT "Building CUDA kernels ${module}.fatbin"
    VERBATIM)
  list(APPEND fatbins ${fatbin})
endforeach()

target_sources(opchain_cuda PRIVATE jobs/blas.cc jobs/builtins.cc jobs/creation.cc jobs/indexing.cc
                                    jobs/matmul.cc jobs/ordering.cc)
set_source_files_properties(
  jobs/builtins.cc PROPERTIES OBJECT_DEPENDS "${fatbins}"
  COMPILE_DEFINITIONS OPCHAIN_FATBINS="${CMAKE_CURRENT_BINARY_DIR}")
