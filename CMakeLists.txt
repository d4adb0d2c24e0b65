cmake_minimum_required(VERSION 3.25)
project(opchain VERSION 0.1.0 LANGUAGES C CXX)

option(OPCHAIN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OPCHAIN_BUILD_EXTRAS "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
set(OPCHAIN_SANITIZE "" CACHE STRING "A value for -fsanitize=")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)

add_subdirectory(core)
add_subdirectory(proto)
add_subdirectory(daemon)
add_subdirectory(client)

if(OPCHAIN_BUILD_EXTRAS)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(OPCHAIN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
