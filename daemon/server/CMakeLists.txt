find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

add_library(
  opchain_server STATIC
  admin_service.cc
  bulk_service.cc
  connections.cc
  drain.cc
  endpoint.cc
  frontend.cc
  gate.cc
  health_service.cc
  messages.cc
  outbox.cc
  server.cc
  summary.cc
  worker_service.cc)
target_link_libraries(opchain_server PUBLIC opchain_core PRIVATE opchain_collective opchain_transfer
                                            opchain_proto spdlog::spdlog ${GRPC_REFLECTION})
