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
  grpc_log.cc
  health_service.cc
  messages.cc
  object_listing.cc
  outbox.cc
  parsed_size.cc
  server.cc
  summary.cc
  worker_service.cc
  worker_status.cc)
target_link_libraries(opchain_server PUBLIC opchain_core PRIVATE opchain_collective opchain_config
                                            opchain_transfer opchain_proto spdlog::spdlog
                                            ${GRPC_REFLECTION})
