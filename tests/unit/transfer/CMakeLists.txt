opchain_test(staging_test SOURCES staging_test.cc LIBRARIES opchain_staging)
