# Not its CMake package, which would also demand the libraries of its own server and push client.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

target_sources(opchain_server PRIVATE exposition.cc http.cc metrics_port.cc)
target_link_libraries(opchain_server PRIVATE Boost::headers PkgConfig::prometheus)
