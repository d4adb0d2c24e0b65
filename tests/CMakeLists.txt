find_package(Catch2 2.13 REQUIRED)
include(Catch)

add_library(opchain_test_main STATIC support/main.cc)
target_link_libraries(opchain_test_main PUBLIC Catch2::Catch2 opchain_core)
# Tests are slow to compile and quick to run.
add_compile_options(-O0)
target_compile_options(opchain_test_main PRIVATE -O0)

# A Catch2 program, each of whose cases is a CTest test.
function(opchain_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE opchain_test_main ${arg_LIBRARIES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  catch_discover_tests(${name})
endfunction()

add_subdirectory(support)
add_subdirectory(unit/config)
add_subdirectory(unit/files)
add_subdirectory(unit/ops)
add_subdirectory(unit/runtime)
add_subdirectory(unit/system)
add_subdirectory(contract)
add_subdirectory(cluster)
add_subdirectory(ctl)
add_subdirectory(usage)
