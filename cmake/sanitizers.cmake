# TILERY_FUZZ: all of tilery's own code under AddressSanitizer and UBSan, with coverage for libFuzzer.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "TILERY_FUZZ needs clang, but the compiler is ${CMAKE_CXX_COMPILER_ID}")
endif()

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(tilery_settings INTERFACE ${sanitizers} -g1 -D_GLIBCXX_ASSERTIONS)
target_link_options(tilery_settings INTERFACE ${sanitizers})
target_compile_options(tilery_objects PRIVATE -fsanitize=fuzzer-no-link)

# Optimising instrumented kernels takes minutes for each. Without it they share inline functions,
# but the linker keeps the first copy, and TILERY_PARTS lists the narrower instruction sets first.
foreach(part IN LISTS TILERY_PARTS)
  target_compile_options(${part} PRIVATE -O0)
endforeach()
set(TILERY_FUZZ_LEVEL -O0 CACHE STRING "For all but the kernels. -O1 pays for itself in a long run")
target_compile_options(tilery_objects PRIVATE ${TILERY_FUZZ_LEVEL})
