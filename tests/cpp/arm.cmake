# One binary must start on any AArch64, choose the best kernels that it can run, and get them right.
# tests/arm.mk runs these.
if(NOT CMAKE_CROSSCOMPILING_EMULATOR)
  return()
endif()

target_precompile_headers(test_objects PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_LIST_DIR}/support.hpp>)

# `isas` are those for which this is the least CPU, with the best last.
function(add_arm_tests cpu isas)
  add_test(NAME on_${cpu} COMMAND tilery_tests --gtest_filter=*Kernel*)
  add_test(NAME all_on_${cpu} COMMAND tilery_tests)
  set_tests_properties(on_${cpu} all_on_${cpu} PROPERTIES
    ENVIRONMENT "QEMU_CPU=${cpu};TILERY_TEST_ISAS=${isas}" TIMEOUT 7200)
  set_property(TEST on_${cpu} APPEND PROPERTY ENVIRONMENT TILERY_TEST_CASES=6)
endfunction()

add_arm_tests(cortex-a53 "portable neon")
add_arm_tests(neoverse-n1 "neondot")
add_arm_tests(max "neoni8mm neonbf16")
