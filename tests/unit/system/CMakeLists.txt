opchain_test(system_test SOURCES address_test.cc resources_test.cc secrets_test.cc text_test.cc
             LIBRARIES opchain_system)
