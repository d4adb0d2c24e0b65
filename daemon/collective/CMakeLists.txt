add_subdirectory(ucc)

add_library(
  opchain_collective STATIC
  builtin_engine.cc
  claims.cc
  fabric.cc
  frame.cc
  mailbox.cc
  meeting.cc
  member.cc
  mesh.cc
  rank_link.cc
  roll_call.cc
  routing.cc)
target_link_libraries(opchain_collective PUBLIC opchain_runtime opchain_proto PRIVATE opchain_fold
                                                                       opchain_ucc spdlog::spdlog)
add_subdirectory(nccl)

add_library(opchain_fold STATIC fold.cc)
target_link_libraries(opchain_fold PUBLIC opchain_ops)
# Vectorises its plain loops.
target_compile_options(opchain_fold PRIVATE -O3 -fno-trapping-math)
