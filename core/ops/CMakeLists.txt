add_library(
  opchain_ops STATIC
  axes.cc
  collective.cc
  combining_rules.cc
  creation_rules.cc
  indexing.cc
  indexing_rules.cc
  ordering_rules.cc
  pointwise_rule.cc
  promotion.cc
  reduction_rules.cc
  registry.cc
  view_rules.cc)
target_link_libraries(opchain_ops PUBLIC opchain_core)
