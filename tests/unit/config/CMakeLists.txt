opchain_test(config_test SOURCES config_test.cc tokens_file_test.cc LIBRARIES opchain_config)
target_compile_definitions(config_test PRIVATE OPCHAIN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_executable(greeter greeter.cc)
target_link_libraries(greeter PRIVATE opchain_host)
set_target_properties(greeter PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

opchain_test(host_test SOURCES host_test.cc ../../support/process.cc LIBRARIES opchain_system)
target_compile_definitions(host_test PRIVATE OPCHAIN_GREETER="$<TARGET_FILE:greeter>")
add_dependencies(host_test greeter)
