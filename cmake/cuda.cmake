# Builds the CUDA kernels if nvcc is found. Sets TILERY_GPU_KERNELS, the sources that the tests also
# compile for the host, and defines tilery_gpu.

set(TILERY_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for if nvcc is found")
set(TILERY_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "As CMAKE_CUDA_ARCHITECTURES")
file(GLOB TILERY_GPU_KERNELS CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/ops/*/cuda/*.cu)

set(lack "")
if(TILERY_CUDA)  # ON or AUTO.
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    set(lack "no nvcc that works with this compiler was found")
  else()
    set(host_compiler "")
    if(CMAKE_CUDA_HOST_COMPILER)
      set(host_compiler -ccbin ${CMAKE_CUDA_HOST_COMPILER})
    endif()
    separate_arguments(flags NATIVE_COMMAND "${CMAKE_CUDA_FLAGS} $ENV{CUDAFLAGS}")
    execute_process(RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET
      COMMAND ${CMAKE_CUDA_COMPILER} ${host_compiler} ${flags} -std=c++20
              -c ${CMAKE_CURRENT_LIST_DIR}/nvcc_probe.cu -o ${PROJECT_BINARY_DIR}/nvcc_probe.o)
    if(failed)
      set(lack "${CMAKE_CUDA_COMPILER} does not compile C++20 rightly; use nvcc 12.1 or later")
    endif()
  endif()
endif()
if(lack AND TILERY_CUDA STREQUAL AUTO)
  message(NOTICE "tilery: no CUDA kernels, because ${lack}")
elseif(lack)
  message(FATAL_ERROR "TILERY_CUDA is ${TILERY_CUDA}, but ${lack}")
endif()
set(TILERY_WITH_CUDA OFF)
if(TILERY_CUDA AND NOT lack)
  set(TILERY_WITH_CUDA ON)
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
