add_subdirectory(ucc)

add_library(
  opchain_collective STATIC
  builtin_engine.cc
  fabric.cc
  fold.cc
  frame.cc
  mailbox.cc
  meeting.cc
  member.cc
  mesh.cc
  rank_link.cc
  roll_call.cc
  routing.cc)
target_link_libraries(opchain_collective PUBLIC opchain_runtime opchain_proto PRIVATE opchain_ucc)
# Vectorises its plain loops.
set_source_files_properties(fold.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
