opchain_test(
  ops_test
  SOURCES promotion_test.cc shape_rules_test.cc views_test.cc
  LIBRARIES opchain_ops)
