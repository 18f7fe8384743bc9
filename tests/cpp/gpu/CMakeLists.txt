# The CUDA kernels' own source, compiled for the host against shim.hpp, once for each sanitizer.

set_source_files_properties(${TILERY_GPU_KERNELS} PROPERTIES LANGUAGE CXX)
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_library(gpu_test_objects OBJECT ${sources} ../native_isas.cpp)
target_link_libraries(gpu_test_objects PUBLIC test_support)
target_compile_options(gpu_test_objects PRIVATE -O0)
set(parts ${TILERY_PARTS})
list(REMOVE_ITEM parts tilery_gpu)

foreach(sanitizer IN ITEMS address thread)
  set(target tilery_gpu_${sanitizer}_tests)
  add_executable(${target} shim.cpp runtime.cpp ${TILERY_GPU_KERNELS})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE gpu_test_objects ${parts})
  # Device memory has no types, and so kernels read it as they please.
  target_compile_options(${target} PRIVATE -x c++ -Og -g1 -fno-strict-aliasing -fsanitize=${sanitizer})
  target_link_options(${target} PRIVATE -fsanitize=${sanitizer})
  add_test(NAME gpu_kernels.${sanitizer} COMMAND ${target})
  set_tests_properties(gpu_kernels.${sanitizer} PROPERTIES
    ENVIRONMENT "OMP_NUM_THREADS=1;TSAN_OPTIONS=halt_on_error=1")
endforeach()
# A GPU faults on any access that is not aligned to its own size.
target_compile_options(tilery_gpu_address_tests PRIVATE -fsanitize=alignment -fno-sanitize-recover=all)
target_link_options(tilery_gpu_address_tests PRIVATE -fsanitize=alignment)
set_property(TEST gpu_kernels.thread APPEND PROPERTY ENVIRONMENT TILERY_TEST_CASES=4)

# CUTLASS's headers are an independent statement of the fragment layouts. `make test` fetches them.
find_package(Python QUIET COMPONENTS Interpreter)
find_path(CUTLASS_INCLUDE cute/atom/mma_traits_sm80.hpp
  HINTS ${Python_SITELIB}/cutlass_library/source/include)
if(CUTLASS_INCLUDE AND TILERY_WITH_CUDA)
  add_executable(fragment_layouts fragment_layouts.cu)
  target_include_directories(fragment_layouts SYSTEM PRIVATE ${CUTLASS_INCLUDE})
  set_target_properties(fragment_layouts PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES 80-virtual)
  target_compile_options(fragment_layouts PRIVATE --expt-relaxed-constexpr -w)
  add_test(NAME fragment_layouts COMMAND fragment_layouts)
else()
  add_test(NAME fragment_layouts COMMAND needs_nvcc_and_cutlass)
  set_tests_properties(fragment_layouts PROPERTIES DISABLED ON)
endif()
