add_library(opchain_system INTERFACE)
