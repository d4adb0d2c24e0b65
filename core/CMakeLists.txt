add_library(opchain_core STATIC dtype.cc json.cc status.cc streaming_copy.cc task_threads.cc
                                tensor_view.cc text.cc)
target_include_directories(opchain_core PUBLIC ${PROJECT_SOURCE_DIR} include)
target_compile_definitions(opchain_core PUBLIC OPCHAIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(opchain_core PUBLIC absl::inlined_vector absl::flat_hash_map absl::strings
                                          fmt::fmt Threads::Threads)

add_subdirectory(files)
add_subdirectory(graph)
add_subdirectory(ops)
add_subdirectory(system)
