# Compiles each kernel source once for every instruction set. Nothing else gets these flags, so
# the library starts on any CPU.

set(TILERY_FLAGS_portable "")
set(TILERY_FLAGS_avx2 -mavx2 -mfma -mf16c -mbmi2 -mpopcnt)
set(TILERY_FLAGS_avx512 ${TILERY_FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(TILERY_FLAGS_avx512vnni ${TILERY_FLAGS_avx512} -mavx512vnni)
set(TILERY_FLAGS_avx512bf16 ${TILERY_FLAGS_avx512vnni} -mavx512bf16)

set(TILERY_COMMON_ISAS portable)
set(TILERY_EXTRA_ISAS "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND TILERY_COMMON_ISAS avx2 avx512)
  set(TILERY_EXTRA_ISAS avx512vnni avx512bf16)
endif()

function(tilery_kernel_library target isa)
  add_library(${target} OBJECT)
  target_link_libraries(${target} PRIVATE tilery_settings)
  target_compile_definitions(${target} PRIVATE TILERY_ISA=${isa})
  # Optimised in every build type: see src/simd/types.hpp on what must be inlined.
  target_compile_options(${target} PRIVATE -O2 -fno-strict-aliasing ${ARGN})
endfunction()

set(TILERY_KERNEL_TARGETS "")
foreach(isa IN LISTS TILERY_COMMON_ISAS TILERY_EXTRA_ISAS)
  tilery_kernel_library(tilery_${isa} ${isa} ${TILERY_FLAGS_${isa}})
  list(APPEND TILERY_KERNEL_TARGETS tilery_${isa})
endforeach()

# tilery_add_kernel(source [extra instruction sets that it makes use of...])
# The extras must be those that its caller names to with_kernels().
function(tilery_add_kernel source)
  foreach(isa IN LISTS TILERY_COMMON_ISAS ARGN)
    if(TARGET tilery_${isa})
      target_sources(tilery_${isa} PRIVATE ${source})
    endif()
  endforeach()
endfunction()
