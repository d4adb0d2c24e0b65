add_library(opchain_plugins STATIC custom_op.cc plugins.cc)
target_link_libraries(opchain_plugins PUBLIC opchain_core PRIVATE ${CMAKE_DL_LIBS})
