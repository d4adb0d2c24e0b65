# Compiler settings for the whole tree, and the libraries that several folders use.

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "opchain needs GCC 16, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}")
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# Files that are compiled together parse their headers once.
# Names in unnamed namespaces must therefore differ within a target.
option(CMAKE_UNITY_BUILD "Compile each target's files in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# No contraction: a*b + c must give the same bits wherever it is computed.
add_compile_options(-Wall -Wextra -Wpedantic -ffp-contract=off -fno-semantic-interposition
                    $<$<COMPILE_LANGUAGE:CXX>:-fvisibility-inlines-hidden>)
# These warn of no fault: Debian 12's Abseil has a #warning, GCC takes a batch's files for headers,
# and its optimiser finds paths through std::vector that can't be taken.
set(false_alarms -Wno-cpp -Wno-subobject-linkage -Wno-array-bounds -Wno-free-nonheap-object)
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:${false_alarms}>")
add_link_options(LINKER:--as-needed LINKER:--gc-sections)
if(OPCHAIN_SANITIZE)
  add_compile_options(-fsanitize=${OPCHAIN_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${OPCHAIN_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
