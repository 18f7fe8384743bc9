# Builds the CUDA kernels if nvcc is found. Sets TILERY_GPU_KERNELS, the sources that the tests also
# compile for the host, and defines tilery_gpu.

set(TILERY_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for if nvcc is found")
set(TILERY_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "As CMAKE_CUDA_ARCHITECTURES")
file(GLOB TILERY_GPU_KERNELS CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/ops/*/cuda/*.cu)

set(TILERY_WITH_CUDA ${TILERY_CUDA})
if(TILERY_CUDA STREQUAL AUTO)
  include(CheckLanguage)
  check_language(CUDA)
  set(TILERY_WITH_CUDA OFF)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE banner)
    string(REGEX MATCH "release ([0-9.]+)" banner "${banner}")
    if(CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.0)
      set(TILERY_WITH_CUDA ON)
    else()
      message(NOTICE "tilery: no CUDA kernels, because nvcc is ${banner} and C++20 needs 12.0")
    endif()
  else()
    message(STATUS "tilery: no CUDA kernels, because no nvcc that works with this compiler was found")
  endif()
endif()

add_library(tilery_gpu OBJECT)
if(NOT TILERY_WITH_CUDA)
  target_sources(tilery_gpu PRIVATE src/gpu/absent/runtime.cpp)
  target_link_libraries(tilery_gpu PRIVATE tilery_settings)
  return()
endif()

set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this from 3.25.2 on.
set(CMAKE_CUDA_EXTENSIONS OFF)
target_sources(tilery_gpu PRIVATE src/gpu/cuda/sort.cu src/gpu/cuda/runtime.cu ${TILERY_GPU_KERNELS})
target_include_directories(tilery_gpu PRIVATE include src ${PROJECT_BINARY_DIR}/generated)
set_target_properties(tilery_gpu PROPERTIES
  CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden CUDA_ARCHITECTURES "${TILERY_CUDA_ARCHITECTURES}")
# As on the CPU, only an explicit fmaf is fused. With TILERY_WERROR, a register spill is an error.
target_compile_options(tilery_gpu PRIVATE
  --expt-relaxed-constexpr --fmad=false -Xcompiler=-Wall,-Wextra,-O1 -Xptxas=--warn-on-spills
  $<$<BOOL:${TILERY_WERROR}>:--Werror=all-warnings>)
find_package(CUDAToolkit REQUIRED)
target_link_libraries(tilery_gpu PUBLIC CUDA::cudart_static ${CMAKE_DL_LIBS})
