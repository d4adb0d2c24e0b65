opchain_test(fold_test SOURCES fold_test.cc LIBRARIES opchain_fold)
