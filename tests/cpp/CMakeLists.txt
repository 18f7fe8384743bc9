find_package(GTest CONFIG QUIET)
if(NOT TARGET GTest::gtest_main)
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(googletest)
endif()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_library(test_support STATIC support.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC tilery_settings GTest::gtest_main)
add_library(test_objects OBJECT ${sources})
target_link_libraries(test_objects PUBLIC test_support)
target_compile_options(test_objects PRIVATE -O1)

add_executable(tilery_tests native_isas.cpp)
target_link_libraries(tilery_tests PRIVATE test_objects ${TILERY_PARTS})
add_test(NAME unit COMMAND tilery_tests)

add_subdirectory(gpu)

add_subdirectory(${PROJECT_SOURCE_DIR}/examples examples)
add_test(NAME attention_example COMMAND attention_example)
set_tests_properties(attention_example PROPERTIES PASS_REGULAR_EXPRESSION "0 findings, out = 2.000")
add_test(NAME cann_tiling_example COMMAND cann_tiling_example)
set_tests_properties(cann_tiling_example PROPERTIES
  PASS_REGULAR_EXPRESSION "block dim 48, key 103, 72 bytes\nfeeds_repeat: repeat_times_shape is")

if(NOT TILERY_EXTRA_ISAS)
  return()
endif()

foreach(isa IN LISTS TILERY_VECTOR_ISAS TILERY_EXTRA_ISAS)
  add_test(NAME kernels_share_no_code.${isa}
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} "-DOBJECTS=$<TARGET_OBJECTS:tilery_${isa}>"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/kernels_share_no_code.cmake)
endforeach()

if(TARGET tilery_neon)
  include(arm.cmake)
  return()
endif()

# The VNNI and BF16 builds with those two instructions emulated, for machines that lack them.
add_executable(tilery_emulated_tests emulated_isas.cpp)
set(parts ${TILERY_PARTS})
foreach(isa IN LISTS TILERY_EXTRA_ISAS)
  tilery_kernel_library(emulated_${isa} ${isa} ${TILERY_FLAGS_avx512} -DTILERY_EMULATE_DOT)
  get_target_property(kernels tilery_${isa} SOURCES)
  list(TRANSFORM kernels PREPEND ${PROJECT_SOURCE_DIR}/ REGEX "^src")
  target_sources(emulated_${isa} PRIVATE ${kernels})
  target_include_directories(emulated_${isa} PRIVATE .)
  list(TRANSFORM parts REPLACE "^tilery_${isa}$" emulated_${isa})
endforeach()
target_link_libraries(tilery_emulated_tests PRIVATE test_objects ${parts})
add_test(NAME emulated_dot_products COMMAND tilery_emulated_tests --gtest_filter=*Kernel*)

# One binary must start on any x86-64, and choose kernels that it can run.
find_program(QEMU qemu-x86_64)
foreach(cpu IN ITEMS qemu64 Nehalem Haswell)
  add_test(NAME on_${cpu} COMMAND ${QEMU} -cpu ${cpu} $<TARGET_FILE:tilery_tests> --gtest_filter=*Kernel*)
  set_tests_properties(on_${cpu} PROPERTIES ENVIRONMENT TILERY_TEST_CASES=6)
  if(NOT QEMU)
    set_tests_properties(on_${cpu} PROPERTIES DISABLED ON)
  endif()
endforeach()
