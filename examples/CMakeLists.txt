# Builds on its own against an installed tilery, and as part of the tests.
cmake_minimum_required(VERSION 3.25)
project(tilery_examples LANGUAGES CXX)

if(NOT TARGET tilery::tilery)
  find_package(tilery REQUIRED)
endif()

add_executable(attention_example attention.cpp)
target_link_libraries(attention_example PRIVATE tilery::tilery)
