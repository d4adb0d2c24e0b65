find_library(DNNL_LIBRARY dnnl REQUIRED)
pkg_check_modules(highway REQUIRED IMPORTED_TARGET GLOBAL libhwy-contrib libhwy)

# The serial OpenBLAS, by its own path and linked statically: the system's default may be a threaded
# build, and blas.cc has to wrap two of its functions.
find_library(OPENBLAS_SERIAL_LIBRARY openblas-serial/libopenblas.a REQUIRED)
find_path(OPENBLAS_SERIAL_INCLUDE openblas-serial/cblas.h REQUIRED)

add_library(
  opchain_cpu STATIC
  arena.cc
  blas.cc
  concat.cc
  cpu_device.cc
  creation.cc
  host_heap.cc
  indices.cc
  kernel_finder.cc
  matmul.cc
  page_pool.cc
  pointwise.cc
  positions.cc
  range_set.cc
  reduction.cc
  reduction_plan.cc
  scan.cc
  scatter.cc
  slab_pool.cc
  sort.cc
  sorting_network.cc
  sweep.cc
  take.cc
  thin_product.cc
  thread_pool.cc)
target_include_directories(opchain_cpu SYSTEM PRIVATE ${OPENBLAS_SERIAL_INCLUDE}/openblas-serial)
target_link_libraries(opchain_cpu PUBLIC opchain_ops opchain_compiler
                      PRIVATE opchain_system PkgConfig::highway ${DNNL_LIBRARY} gomp ${OPENBLAS_SERIAL_LIBRARY})
target_link_options(opchain_cpu INTERFACE LINKER:--wrap=blas_memory_alloc,--wrap=blas_memory_free)
# Vectorises their plain loops.
set_source_files_properties(blas.cc creation.cc indices.cc scan.cc scatter.cc sort.cc PROPERTIES COMPILE_OPTIONS -O3)
# They include themselves.
set_source_files_properties(sorting_network.cc thin_product.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Clang's UBSan reads the bytes before a function that it calls, and a kernel may begin a mapping.
target_compile_options(opchain_cpu PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
