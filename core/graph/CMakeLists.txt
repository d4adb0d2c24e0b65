add_library(opchain_graph STATIC graph.cc listing.cc node_rules.cc)
target_link_libraries(opchain_graph PUBLIC opchain_ops)
