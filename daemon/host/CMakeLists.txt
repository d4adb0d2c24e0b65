pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

add_library(opchain_host STATIC host.cc listener.cc logging.cc)
target_link_libraries(opchain_host PUBLIC opchain_config PRIVATE Boost::headers PkgConfig::systemd
                                                                 spdlog::spdlog)
# UBSan opens a pipe to check a virtual call, and this code must work when descriptors have run out.
target_compile_options(opchain_host PRIVATE -fno-sanitize=vptr)
