find_package(yaml-cpp REQUIRED)

add_library(opchain_config STATIC command_line.cc config.cc endpoints.cc load.cc settings.cc
                                  spelling.cc tokens.cc yaml_document.cc yaml_file.cc)
# yaml-cpp's target got its namespace in 0.8.
target_link_libraries(
  opchain_config
  PUBLIC opchain_core opchain_system
  PRIVATE CLI11::CLI11 spdlog::spdlog
          $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
