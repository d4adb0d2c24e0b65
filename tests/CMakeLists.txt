find_package(Catch2 2.13 REQUIRED)
include(Catch)

add_library(opchain_test_main STATIC support/main.cc)
target_link_libraries(opchain_test_main PUBLIC Catch2::Catch2 opchain_core ${CMAKE_DL_LIBS})
# Tests are slow to compile and quick to run.
add_compile_options(-O0)
target_compile_options(opchain_test_main PRIVATE -O0)

# A Catch2 program, each of whose cases is a CTest test. With ON_EACH_DEVICE it is two more: on a GPU,
# and on the simulator. The tags are explained in support/device_under_test.h.
function(opchain_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "ON_EACH_DEVICE" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE opchain_test_main ${arg_LIBRARIES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  # The status is that of support/skip.h.
  set(common PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
  catch_discover_tests(${name} TEST_SPEC "~[gpu]~[.]" ${common})
  if(NOT arg_ON_EACH_DEVICE OR NOT OPCHAIN_HAS_CUDA)
    return()
  endif()
  catch_discover_tests(${name} TEST_SPEC "~[cpu]" TEST_PREFIX "gpu:" ${common}
                       ENVIRONMENT TEST_DEVICE=cuda)
  catch_discover_tests(
    ${name} TEST_SPEC "~[cpu]~[heavy]" TEST_PREFIX "simulator:" ${common}
    ENVIRONMENT SIMULATED_GPUS=3
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=set:${PROJECT_BINARY_DIR}/tests/simulator)
endfunction()

add_subdirectory(support)
if(OPCHAIN_HAS_CUDA)
  add_subdirectory(simulator)
  add_subdirectory(unit/ptx)
endif()
add_subdirectory(unit/collective)
add_subdirectory(unit/config)
add_subdirectory(unit/files)
add_subdirectory(unit/ops)
add_subdirectory(unit/runtime)
add_subdirectory(unit/system)
add_subdirectory(unit/transfer)
add_subdirectory(contract)
add_subdirectory(cluster)
add_subdirectory(collective)
add_subdirectory(ctl)
add_subdirectory(tls)
add_subdirectory(credentials)
add_subdirectory(access)
add_subdirectory(diagnosis)
add_subdirectory(metrics)
add_subdirectory(fault)
add_subdirectory(fuzz)
add_subdirectory(usage)
add_subdirectory(deploy)
if(OPCHAIN_BUILD_PYTHON)
  add_subdirectory(python)
endif()
