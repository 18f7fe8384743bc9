# Compiles each kernel source once for every instruction set. Nothing else gets these flags, so
# the library starts on any CPU.

set(TILERY_ISAS "")         # Of every architecture: a plan can be made for any.
set(TILERY_COMMON_ISAS "")  # Those of this one that every kernel is built for ...
set(TILERY_EXTRA_ISAS "")   # ... and those that add an instruction which only some use.
set(each_isa "")
if(NOT TILERY_ALL_CPUS)
  file(STRINGS /proc/cpuinfo host_features REGEX "^(flags|Features)" LIMIT_COUNT 1)
  separate_arguments(host_features)
endif()

# tilery_isa(name processor [EXTRA] [AFTER name] FEATURES ... FLAGS ...)
# It also has the features and flags of the one that it comes AFTER. src/target/features.hpp names
# the features. Of the instruction sets that a CPU runs, the last here counts as its best.
macro(tilery_isa name processor)
  cmake_parse_arguments(own "EXTRA" "AFTER" "FEATURES;FLAGS" ${ARGN})
  set(TILERY_FEATURES_${name} ${TILERY_FEATURES_${own_AFTER}} ${own_FEATURES})
  set(TILERY_FLAGS_${name} ${TILERY_FLAGS_${own_AFTER}} ${own_FLAGS})
  list(APPEND TILERY_ISAS ${name})
  set(lacking ${TILERY_FEATURES_${name}})
  list(REMOVE_ITEM lacking "" ${host_features})
  set(built true)
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "${processor}" OR (lacking AND NOT TILERY_ALL_CPUS))
    set(built false)
  elseif(own_EXTRA)
    list(APPEND TILERY_EXTRA_ISAS ${name})
  else()
    list(APPEND TILERY_COMMON_ISAS ${name})
  endif()
  list(JOIN TILERY_FEATURES_${name} " " features)
  string(APPEND each_isa " X(${name}, ${built}, \"${features}\")")
endmacro()

set(x86 "x86_64|AMD64")
set(arm "aarch64|arm64")
tilery_isa(portable ".*")
tilery_isa(avx2 ${x86} FEATURES avx2 fma f16c bmi2 popcnt FLAGS -mavx2 -mfma -mf16c -mbmi2 -mpopcnt)
tilery_isa(avxvnni ${x86} EXTRA AFTER avx2 FEATURES avx_vnni FLAGS -mavxvnni)
tilery_isa(avx512 ${x86} AFTER avx2 FEATURES avx512f avx512bw avx512dq avx512vl
  FLAGS -mavx512f -mavx512bw -mavx512dq -mavx512vl)
tilery_isa(avx512vnni ${x86} EXTRA AFTER avx512 FEATURES avx512_vnni FLAGS -mavx512vnni)
tilery_isa(avx512bf16 ${x86} EXTRA AFTER avx512vnni FEATURES avx512_bf16 FLAGS -mavx512bf16)
# Every Arm build has NEON, so a macro tells these from the portable one. g++ schedules before it
# allocates registers there, and would hoist loads until a tile's sums spill.
tilery_isa(neon ${arm} FEATURES asimd
  FLAGS -DTILERY_NEON $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns> -march=armv8-a)
tilery_isa(neondot ${arm} EXTRA AFTER neon FEATURES asimddp FLAGS -march=armv8.2-a+dotprod)
tilery_isa(neoni8mm ${arm} EXTRA AFTER neondot FEATURES i8mm FLAGS -march=armv8.2-a+dotprod+i8mm)
tilery_isa(neonbf16 ${arm} EXTRA AFTER neoni8mm FEATURES bf16
  FLAGS -march=armv8.2-a+dotprod+i8mm+bf16)
file(CONFIGURE OUTPUT generated/isa_list.hpp CONTENT "#define TILERY_EACH_ISA(X)${each_isa}\n")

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
# The extras must be those that its rows name.
function(tilery_add_kernel source)
  foreach(isa IN LISTS TILERY_COMMON_ISAS ARGN)
    if(TARGET tilery_${isa})
      target_sources(tilery_${isa} PRIVATE ${source})
    endif()
  endforeach()
endfunction()
