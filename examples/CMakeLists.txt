# This folder also builds on its own, against an installed opchain.
cmake_minimum_required(VERSION 4.4)
project(opchain_examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_CXX_STANDARD 23)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  find_package(opchain 0.1 REQUIRED)
endif()
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(ZLIB REQUIRED)

add_executable(quickstart quickstart.cc)
target_link_libraries(quickstart PRIVATE opchain::client)

add_library(example_plugin MODULE plugin.c)
target_link_libraries(example_plugin PRIVATE opchain::plugin)

add_executable(nearest nearest.cc)
target_link_libraries(nearest PRIVATE opchain::client ZLIB::ZLIB)

add_executable(serve serve.cc)
target_link_libraries(serve PRIVATE opchain::client Boost::headers)

add_executable(train train.cc)
target_link_libraries(train PRIVATE opchain::client ZLIB::ZLIB)
