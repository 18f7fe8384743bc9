# A C++ project that uses an installed tilery. See docs/c.md.
cmake_minimum_required(VERSION 3.25)
project(tilery_examples LANGUAGES CXX)

find_package(tilery REQUIRED)

enable_testing()
foreach(example IN ITEMS attention cann_tiling)
  add_executable(${example}_example ${example}.cpp)
  target_link_libraries(${example}_example PRIVATE tilery::tilery)
  add_test(NAME ${example} COMMAND ${example}_example)
endforeach()
set_tests_properties(attention PROPERTIES PASS_REGULAR_EXPRESSION "0 findings, out = 2.000")
set_tests_properties(cann_tiling PROPERTIES
  PASS_REGULAR_EXPRESSION "block dim 48, key 103, 72 bytes\nfeeds_repeat: repeat_times_shape is")
