# Programs that also speak the protocol themselves link these objects, since Protobuf allows only
# one copy of a schema in a process.
add_library(
  opchain_client_objects STATIC
  src/apply.cc
  src/batcher.cc
  src/bulk_line.cc
  src/caller.cc
  src/chain_owner.cc
  src/cluster.cc
  src/cluster_state.cc
  src/device.cc
  src/failure_ledger.cc
  src/fetch.cc
  src/files.cc
  src/flusher.cc
  src/fork.cc
  src/future.cc
  src/graph/backward.cc
  src/graph/collective_gradients.cc
  src/graph/composite.cc
  src/graph/control.cc
  src/graph/custom_op.cc
  src/graph/gradient.cc
  src/graph/numbers.cc
  src/graph/pointwise_gradients.cc
  src/graph/signatures.cc
  src/graph/structural_gradients.cc
  src/graph/trace.cc
  src/group/group.cc
  src/group/group_state.cc
  src/group/rank.cc
  src/host_memory.cc
  src/lanes.cc
  src/launched_worker.cc
  src/link.cc
  src/link_list.cc
  src/link_ring.cc
  src/link_stream.cc
  src/link_transfers.cc
  src/ops/compose.cc
  src/ops/creation.cc
  src/ops/indexing.cc
  src/ops/linear_algebra.cc
  src/ops/manipulation.cc
  src/ops/neural.cc
  src/ops/pointwise.cc
  src/ops/random.cc
  src/ops/sorting.cc
  src/ops/statistics.cc
  src/outstanding.cc
  src/scope.cc
  src/tensor.cc
  src/upload.cc)
target_include_directories(opchain_client_objects PUBLIC include)
target_link_libraries(opchain_client_objects PUBLIC opchain_files opchain_ops opchain_proto
                                                    ${CMAKE_DL_LIBS}
                      PRIVATE OpenSSL::Crypto)

# The installed library. Its users need no other package to build.
add_library(opchain_client SHARED $<TARGET_OBJECTS:opchain_client_objects>)
add_library(opchain::client ALIAS opchain_client)
target_link_libraries(opchain_client PRIVATE opchain_client_objects)
target_link_options(opchain_client PRIVATE LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_features(opchain_client PUBLIC cxx_std_20)
target_include_directories(
  opchain_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                        $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>)
set_target_properties(
  opchain_client
  PROPERTIES OUTPUT_NAME opchain
             EXPORT_NAME client
             VERSION ${PROJECT_VERSION}
             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# What a worker's plugin builds against: one header.
add_library(opchain_plugin INTERFACE)
add_library(opchain::plugin ALIAS opchain_plugin)
target_include_directories(opchain_plugin
                           INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>)
set_target_properties(opchain_plugin PROPERTIES EXPORT_NAME plugin)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/opchain)
install(TARGETS opchain_client opchain_plugin EXPORT opchain
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ ${PROJECT_SOURCE_DIR}/core/include/ TYPE INCLUDE)
install(EXPORT opchain NAMESPACE opchain:: FILE opchain-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(opchain-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/opchain-config-version.cmake DESTINATION ${package_dir})

add_subdirectory(ctl)
if(OPCHAIN_BUILD_PYTHON)
  add_subdirectory(python)
endif()
