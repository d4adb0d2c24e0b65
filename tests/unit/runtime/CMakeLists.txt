opchain_test(runtime_test SOURCES id_set_test.cc LIBRARIES opchain_runtime)
