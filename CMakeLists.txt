cmake_minimum_required(VERSION 3.18...4.1)
project(transformers_cfg LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS kernel/*/*.cpp)
nanobind_add_module(_kernel NOMINSIZE LTO ${sources})
find_package(Threads REQUIRED)
target_link_libraries(_kernel PRIVATE Threads::Threads)
target_compile_features(_kernel PRIVATE cxx_std_20)
target_include_directories(_kernel PRIVATE kernel)
# The hash tables are tsl::robin_map, which comes with nanobind.
target_include_directories(_kernel SYSTEM PRIVATE "${NB_DIR}/ext/robin_map/include")
if(NOT MSVC)
  target_compile_options(_kernel PRIVATE -Wall -Wextra)
endif()

set(SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(SANITIZE)
  target_compile_options(_kernel PRIVATE -fsanitize=${SANITIZE} -fno-sanitize-recover=all -O1)
  target_compile_definitions(_kernel PRIVATE _GLIBCXX_ASSERTIONS)
  target_link_options(_kernel PRIVATE -fsanitize=${SANITIZE})
endif()

install(TARGETS _kernel LIBRARY DESTINATION transformers_cfg)
