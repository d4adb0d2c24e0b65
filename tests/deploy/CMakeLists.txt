# bare_root.sh has the slower checks, which download Debian.
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(NOT OPCHAIN_BUILD_EXTRAS OR NOT PROJECT_IS_TOP_LEVEL OR NOT DPKG_SHLIBDEPS)
  return()
endif()

set(name "the Debian package is complete and safe untouched, and systemd accepts its unit")
add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/contents.sh ${CMAKE_CPACK_COMMAND}
                              ${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR})
set_tests_properties(${name} PROPERTIES FIXTURES_SETUP debian_package)

set(name "workers in separate networks, set up by docs/deployment.md alone, train over TLS")
add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hosts.sh /
                              ${CMAKE_CURRENT_BINARY_DIR}/opchain.deb 4 manual.sh)
set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED debian_package SKIP_RETURN_CODE 77
                                        PROCESSORS 2)
