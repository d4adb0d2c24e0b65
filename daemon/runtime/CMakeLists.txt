add_library(
  opchain_runtime STATIC
  admission.cc
  chain.cc
  chain_table.cc
  graph/execution.cc
  graph/function.cc
  graph/plan.cc
  graph/schedule.cc
  graph/step_builder.cc
  id_set.cc
  memory.cc
  memory_queue.cc
  object_table.cc
  op.cc
  ops/composite.cc
  ops/compute.cc
  ops/exchange.cc
  ops/fusion.cc
  ops/placement.cc
  ops/session_ops.cc
  ops/storage.cc
  ops/sync.cc
  scheduling.cc
  session.cc
  worker.cc)
target_link_libraries(opchain_runtime PUBLIC opchain_files opchain_graph opchain_plugins opchain_system
                                             Boost::headers)
