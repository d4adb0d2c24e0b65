execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# With this on PYTHONPATH, the package can be used from the build tree.
set(package ${PROJECT_BINARY_DIR}/python/opchain)

nanobind_add_module(
  opchain_python
  NB_DOMAIN opchain
  NB_SUPPRESS_WARNINGS
  NOMINSIZE
  NOSTRIP
  src/array.cc
  src/call.cc
  src/casters.cc
  src/cluster.cc
  src/composite.cc
  src/exchange.cc
  src/future.cc
  src/group.cc
  src/math.cc
  src/module.cc
  src/operators.cc
  src/rank.cc
  src/shadows.cc
  src/shaping.cc
  src/subscript.cc
  src/tensor.cc
  src/transforms.cc
  src/tree.cc)
set_target_properties(opchain_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(opchain_python PRIVATE opchain_client_objects Boost::headers)
# Other extensions in the process may have their own versions of the same libraries.
target_link_options(opchain_python PRIVATE LINKER:--exclude-libs,ALL)
add_dependencies(opchain_python opchaind opchainctl)

file(GLOB sources CONFIGURE_DEPENDS opchain/*.py opchain/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)

nanobind_add_stub(
  opchain_python_stub
  MODULE opchain._core
  OUTPUT ${package}/_core.pyi
  PYTHON_PATH ${PROJECT_BINARY_DIR}/python
  INCLUDE_PRIVATE
  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt
  DEPENDS opchain_python stub_patterns.txt)

# pyproject.toml installs this component alone, and nothing else installs it.
set(wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS opchain_python LIBRARY DESTINATION opchain ${wheel})
install(FILES ${package}/_core.pyi ${sources} DESTINATION opchain ${wheel})
install(TARGETS opchaind opchainctl RUNTIME DESTINATION opchain/bin ${wheel})
install(FILES _opchain_programs.py DESTINATION . ${wheel})
