find_path(UCC_INCLUDE_DIR ucc/api/ucc.h HINTS ${PROJECT_SOURCE_DIR}/build/ucc/include)
find_library(UCC_LIBRARY ucc HINTS ${PROJECT_SOURCE_DIR}/build/ucc/lib)

if(EXISTS "${UCC_INCLUDE_DIR}/ucc/api/ucc.h" AND EXISTS "${UCC_LIBRARY}")
  set(OPCHAIN_HAS_UCC ON CACHE INTERNAL "Whether the UCC engine is built")
  add_library(opchain_ucc STATIC arithmetic.cc closing.cc driver.cc library.cc quarantine.cc
                                 steps.cc team.cc ucc_engine.cc)

  # A conda prefix has other headers too, which must not hide the system's.
  set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${UCC_INCLUDE_DIR}/ucc ${headers}/ucc SYMBOLIC)
  target_include_directories(opchain_ucc SYSTEM PRIVATE ${headers})

  # It is loaded on first use, so it is neither linked nor on the rpath.
  file(REAL_PATH ${PROJECT_BINARY_DIR} build_dir)
  set_property(SOURCE library.cc PROPERTY COMPILE_DEFINITIONS OPCHAIN_UCC_LIBRARY="${UCC_LIBRARY}"
                                          OPCHAIN_BUILD_DIR="${build_dir}")
  target_link_libraries(opchain_ucc PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  # closing.h says why.
  target_link_options(opchain_ucc INTERFACE LINKER:--export-dynamic-symbol=ucc_mpool_cleanup
                      LINKER:--export-dynamic-symbol=ucp_request_check_status)
else()
  set(OPCHAIN_HAS_UCC OFF CACHE INTERNAL "Whether the UCC engine is built")
  add_library(opchain_ucc STATIC absent.cc)
endif()
target_link_libraries(opchain_ucc PUBLIC opchain_runtime)
