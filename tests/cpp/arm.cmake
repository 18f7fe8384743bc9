# One binary must start on any AArch64, choose the best kernels that it can run, and get them right.
# tests/arm.mk runs these.
if(NOT CMAKE_CROSSCOMPILING_EMULATOR)
  return()
endif()

target_precompile_headers(test_objects PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_LIST_DIR}/support.hpp>)

function(add_arm_test name cpu isas)
  add_test(NAME ${name} COMMAND tilery_tests ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "QEMU_CPU=${cpu};TILERY_TEST_ISAS=${isas}" TIMEOUT 7200)
endfunction()

add_arm_test(all_on_cortex-a53 cortex-a53 "portable neon")
add_arm_test(all_on_neoverse-n1 neoverse-n1 neondot)
add_arm_test(all_on_max max "neoni8mm neonbf16")

# neonbf16 multiplies bytes with neoni8mm's build, and has the others' kernels for the rest. So the
# most cases go there.
add_arm_test(on_cortex-a53 cortex-a53 "portable neon" --gtest_filter=*Kernel*)
add_arm_test(on_neoverse-n1 neoverse-n1 neondot --gtest_filter=*Kernel*)
add_arm_test(on_max max neonbf16 --gtest_filter=*Kernel*)
set_property(TEST on_cortex-a53 on_neoverse-n1 APPEND PROPERTY ENVIRONMENT TILERY_TEST_CASES=12)
set_property(TEST on_max APPEND PROPERTY ENVIRONMENT TILERY_TEST_CASES=36)
