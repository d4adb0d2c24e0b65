add_library(opchain_delayed_device STATIC ../support/delayed_device.cc)
target_link_libraries(opchain_delayed_device PUBLIC opchain_ops)
