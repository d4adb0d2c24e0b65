add_library(
  opchain_files STATIC
  folder.cc
  gather.cc
  input_file.cc
  npy.cc
  reader.cc
  replacement.cc
  safetensors.cc
  safetensors_json.cc
  writer.cc)
target_link_libraries(opchain_files PUBLIC opchain_core PRIVATE opchain_ops opchain_system
                                                                nlohmann_json::nlohmann_json)
