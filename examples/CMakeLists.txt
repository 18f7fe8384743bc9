# Builds on its own against an installed tilery, and as part of the tests.
cmake_minimum_required(VERSION 3.25)
project(tilery_examples LANGUAGES CXX)

if(NOT TARGET tilery::tilery)
  find_package(tilery REQUIRED)
endif()

foreach(example IN ITEMS attention cann_tiling)
  add_executable(${example}_example ${example}.cpp)
  target_link_libraries(${example}_example PRIVATE tilery::tilery)
endforeach()
