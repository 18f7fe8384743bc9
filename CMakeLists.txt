cmake_minimum_required(VERSION 3.25)
project(tilery VERSION 0.2.0 LANGUAGES CXX)

option(TILERY_PYTHON "Build the Python module" OFF)
option(TILERY_TESTS "Build the C++ tests and examples" OFF)
option(TILERY_OPENMP "Use OpenMP, if the compiler has it, for the default threads" ON)
option(TILERY_WERROR "Treat warnings as errors" OFF)
option(TILERY_UNITY "Compile each folder as one unit and precompile headers, which builds faster from nothing" ON)
option(TILERY_ALL_CPUS "Also build the kernels that this machine's CPU cannot run" ON)
option(TILERY_FUZZ "With clang: build the fuzzers and the CPU tests, under ASan and UBSan" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# How all of tilery's own code is compiled. The compiler may not fuse a * b + c by itself, or a
# result's bits would depend on which copy of an inlined loop computed it.
add_library(tilery_settings INTERFACE)
target_include_directories(tilery_settings INTERFACE include src)
target_compile_options(tilery_settings INTERFACE
  -Wall -Wextra -ffp-contract=off -fno-math-errno -fno-semantic-interposition
  $<$<BOOL:${TILERY_WERROR}>:-Werror>)

# The folders of src/ops that hold `file`, as a list and as a macro for C++.
function(tilery_list_operators list file macro)
  file(GLOB found CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src/ops src/ops/*/${file})
  list(TRANSFORM found REPLACE "/.*" "")
  set(${list} ${found} PARENT_SCOPE)
  list(TRANSFORM found REPLACE "(.+)" "X(\\1)")
  list(JOIN found " " found)
  set(${macro} "#define ${macro}(X) ${found}\n" PARENT_SCOPE)
endfunction()

tilery_list_operators(TILERY_OPERATORS kernels.cpp TILERY_EACH_OPERATOR)
tilery_list_operators(TILERY_ASCEND_RULES ascend/rule.cpp TILERY_EACH_ASCEND_RULE)
file(CONFIGURE OUTPUT generated/operator_list.hpp
  CONTENT "${TILERY_EACH_OPERATOR}${TILERY_EACH_ASCEND_RULE}")
file(CONFIGURE OUTPUT generated/version.hpp
  CONTENT "#define TILERY_VERSION \"${PROJECT_VERSION}\"\n")
target_include_directories(tilery_settings INTERFACE ${PROJECT_BINARY_DIR}/generated)

include(cmake/kernels.cmake)
include(cmake/cuda.cmake)

add_library(tilery_objects OBJECT)
target_link_libraries(tilery_objects PUBLIC tilery_settings)
# -O3 would add a third to the build, for code that is not where the time goes.
target_compile_options(tilery_objects PRIVATE $<$<CONFIG:Release>:-O2 -ftree-vectorize>)
set_target_properties(tilery_objects PROPERTIES UNITY_BUILD ${TILERY_UNITY} UNITY_BUILD_MODE GROUP)

# With its subfolders, but not the sources that are built for each instruction set.
function(tilery_add_folder folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/cpu/[a-z0-9_]*kernels\\.cpp$|/gpu/absent/[a-z_]+\\.cpp$")
  get_filename_component(group ${folder} NAME)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  target_sources(tilery_objects PRIVATE ${sources})
endfunction()

foreach(folder IN ITEMS base target plan gpu ascend)
  tilery_add_folder(src/${folder})
endforeach()
tilery_add_kernel(src/simd/ceilings.cpp ${TILERY_EXTRA_ISAS})
foreach(operator IN LISTS TILERY_OPERATORS)
  tilery_add_folder(src/ops/${operator})
  include(src/ops/${operator}/cpu/kernels.cmake)
endforeach()
tilery_add_folder(src/bindings/c)

if(TILERY_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(tilery_objects PUBLIC OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
  endif()
endif()

# The tests use private code too, so they link the objects themselves.
set(TILERY_PARTS tilery_objects tilery_gpu ${TILERY_KERNEL_TARGETS})

include(cmake/library.cmake)

if(NOT TILERY_FUZZ)
  add_subdirectory(src/ggml)
endif()
if(TILERY_PYTHON)
  add_subdirectory(src/bindings/python)
  add_subdirectory(cann)
endif()
if(TILERY_FUZZ)
  include(cmake/sanitizers.cmake)
endif()
if(TILERY_TESTS OR TILERY_FUZZ)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/fuzz)
endif()
