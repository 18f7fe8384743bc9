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

if(TILERY_FUZZ)
  target_compile_options(test_objects PRIVATE -O0)
  set_target_properties(test_objects PROPERTIES UNITY_BUILD ${TILERY_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  return()
endif()

add_subdirectory(gpu)
include(thread_sanitizer.cmake)

set(module "")
if(TILERY_PYTHON)
  set(module $<TARGET_FILE:_core>)
endif()
add_test(NAME only_the_interface_is_exported
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:tilery> -DMODULE=${module}
          -DHEADERS=${PROJECT_SOURCE_DIR}/include/tilery -P ${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake)

# The examples are projects of their own. This target is only for the linter's compile database.
file(GLOB examples ${PROJECT_SOURCE_DIR}/examples/*.cpp)
add_library(examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(examples PRIVATE tilery::tilery)
if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME examples_after_install
    COMMAND ${CMAKE_COMMAND} -DINSTALL_FROM=${PROJECT_BINARY_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/user
            -P ${CMAKE_CURRENT_SOURCE_DIR}/examples.cmake)
endif()

if(NOT TILERY_EXTRA_ISAS)
  return()
endif()

set(vector_isas ${TILERY_COMMON_ISAS} ${TILERY_EXTRA_ISAS})
list(REMOVE_ITEM vector_isas portable)
foreach(isa IN LISTS vector_isas)
  list(FIND TILERY_ISAS ${isa} number)
  add_test(NAME kernels_share_no_code.${isa}
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} -DNUMBER=${number}
            "-DOBJECTS=$<TARGET_OBJECTS:tilery_${isa}>"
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
  set(flags ${TILERY_FLAGS_${isa}})
  list(FILTER flags EXCLUDE REGEX "vnni|bf16")
  tilery_kernel_library(emulated_${isa} ${isa} ${flags} -DTILERY_EMULATE_DOT)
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
# A virtual machine may hide one feature alone.
foreach(cpu IN ITEMS qemu64 Nehalem Haswell Haswell,-f16c Haswell,-bmi2)
  add_test(NAME on_${cpu} COMMAND ${QEMU} -cpu ${cpu} $<TARGET_FILE:tilery_tests> --gtest_filter=*Kernel*)
  set_tests_properties(on_${cpu} PROPERTIES ENVIRONMENT TILERY_TEST_CASES=6)
  if(NOT QEMU)
    set_tests_properties(on_${cpu} PROPERTIES DISABLED ON)
  endif()
endforeach()
