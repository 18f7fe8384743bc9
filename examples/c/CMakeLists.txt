# A C project that uses an installed tilery, and needs no C++ compiler. See docs/c.md.
cmake_minimum_required(VERSION 3.25)
project(tilery_c_example LANGUAGES C)
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)

find_package(tilery REQUIRED)

add_executable(gguf_linear gguf_linear.c)
target_link_libraries(gguf_linear PRIVATE tilery::tilery)

enable_testing()
add_test(NAME gguf_linear COMMAND gguf_linear)
set_tests_properties(gguf_linear PROPERTIES
  PASS_REGULAR_EXPRESSION "0 findings, y = 32.0 64.0\nlut_linear: x has shape")
