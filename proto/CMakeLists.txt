find_package(Protobuf REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET GLOBAL grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto REQUIRED)

# Generates C++ for `name`.proto below `root`, with its service if SERVICE follows.
function(add_proto target root name)
  set(out ${CMAKE_CURRENT_BINARY_DIR})
  set(sources ${out}/${name}.pb.cc)
  set(service_flags)
  if("SERVICE" IN_LIST ARGN)
    list(APPEND sources ${out}/${name}.grpc.pb.cc)
    set(service_flags --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  endif()
  list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
  add_custom_command(
    OUTPUT ${sources} ${headers}
    COMMAND protobuf::protoc -I${root} --cpp_out=${out} ${service_flags} ${name}.proto
    DEPENDS ${root}/${name}.proto)
  target_sources(${target} PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -w)
endfunction()

add_library(
  opchain_proto STATIC
  bulk/conversation.cc
  bulk/dialer.cc
  bulk/pipe.cc
  bulk/reactor.cc
  bulk/rings.cc
  bulk/shared_pipe.cc
  bulk/tls_fault.cc
  bulk/tls_pipe.cc
  channel.cc
  connection.cc
  convert.cc
  event_loop.cc
  graph_convert.cc
  group_convert.cc
  message_ring.cc
  refusal.cc
  tls.cc)
add_proto(opchain_proto ${CMAKE_CURRENT_SOURCE_DIR} opchain/v1/tensor)
add_proto(opchain_proto ${CMAKE_CURRENT_SOURCE_DIR} opchain/v1/group)
add_proto(opchain_proto ${CMAKE_CURRENT_SOURCE_DIR} opchain/v1/op)
add_proto(opchain_proto ${CMAKE_CURRENT_SOURCE_DIR} opchain/v1/bulk)
add_proto(opchain_proto ${CMAKE_CURRENT_SOURCE_DIR} opchain/v1/worker SERVICE)
add_proto(opchain_proto ${CMAKE_CURRENT_SOURCE_DIR} opchain/v1/admin SERVICE)
add_proto(opchain_proto ${CMAKE_CURRENT_SOURCE_DIR} opchain/v1/diagnosis SERVICE)
add_proto(opchain_proto ${GRPC_PROTO_DIR} grpc/health/v1/health SERVICE)
target_include_directories(opchain_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(opchain_proto PUBLIC opchain_graph opchain_system protobuf::libprotobuf
                                           PkgConfig::grpc absl::synchronization
                      PRIVATE Boost::headers OpenSSL::SSL)

install(DIRECTORY opchain DESTINATION ${CMAKE_INSTALL_DATADIR}/opchain/proto)
