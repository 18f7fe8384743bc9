# A C++ project that uses an installed tilery. See docs/c.md.
cmake_minimum_required(VERSION 3.25)
project(tilery_examples LANGUAGES CXX)

find_package(tilery REQUIRED)

enable_testing()
add_executable(attention_example attention.cpp)
target_link_libraries(attention_example PRIVATE tilery::tilery)
add_test(NAME attention COMMAND attention_example)
set_tests_properties(attention PROPERTIES PASS_REGULAR_EXPRESSION "0 findings, out = 2.000")
