find_package(yaml-cpp REQUIRED)

add_library(opchain_config STATIC command_line.cc config.cc endpoints.cc load.cc settings.cc
                                  spelling.cc yaml_file.cc)
# yaml-cpp's target got its namespace in 0.8.
target_link_libraries(
  opchain_config
  PUBLIC opchain_core opchain_system
  PRIVATE CLI11::CLI11 $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
