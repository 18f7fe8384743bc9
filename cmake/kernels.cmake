# Compiles each kernel source once for every instruction set. Nothing else gets these flags, so
# the library starts on any CPU.

set(TILERY_FLAGS_portable "")
set(TILERY_FLAGS_avx2 -mavx2 -mfma -mf16c -mbmi2 -mpopcnt)
set(TILERY_FLAGS_avx512 ${TILERY_FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(TILERY_FLAGS_avx512vnni ${TILERY_FLAGS_avx512} -mavx512vnni)
set(TILERY_FLAGS_avx512bf16 ${TILERY_FLAGS_avx512vnni} -mavx512bf16)

# Every Arm build has NEON, so a macro tells these from the portable one. g++ schedules before it
# allocates registers there, and would hoist loads until a tile's sums spill.
set(neon -DTILERY_NEON $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
set(TILERY_FLAGS_neon ${neon} -march=armv8-a)
set(TILERY_FLAGS_neondot ${neon} -march=armv8.2-a+dotprod)
set(TILERY_FLAGS_neoni8mm ${neon} -march=armv8.2-a+dotprod+i8mm)
set(TILERY_FLAGS_neonbf16 ${neon} -march=armv8.2-a+dotprod+i8mm+bf16)

# Every kernel is built for the common ones. The extra ones add an instruction that only some use.
set(TILERY_VECTOR_ISAS "")
set(TILERY_EXTRA_ISAS "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(TILERY_VECTOR_ISAS avx2 avx512)
  set(TILERY_EXTRA_ISAS avx512vnni avx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(TILERY_VECTOR_ISAS neon)
  set(TILERY_EXTRA_ISAS neondot neoni8mm neonbf16)
endif()
set(TILERY_COMMON_ISAS portable ${TILERY_VECTOR_ISAS})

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
