# The same tests on a copy of the library that ThreadSanitizer watches. It cannot see into OpenMP,
# so this copy has none: its threads are the std::threads that the tests lend. Every instruction set
# shares out work in the same way, so only the portable kernels are watched and run.

if(CMAKE_CROSSCOMPILING)
  return()
endif()

get_target_property(library_sources tilery_objects SOURCES)
get_target_property(kernels tilery_portable SOURCES)
list(TRANSFORM kernels PREPEND ${PROJECT_SOURCE_DIR}/ REGEX "^src")
tilery_kernel_library(watched_kernels portable -Og -g1 -fsanitize=thread)
target_sources(watched_kernels PRIVATE ${kernels})

add_executable(tilery_thread_tests portable_isa.cpp ${library_sources})
set_target_properties(tilery_thread_tests PROPERTIES UNITY_BUILD ${TILERY_UNITY} UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS library_sources)
  get_source_file_property(group ${source} TARGET_DIRECTORY tilery_objects UNITY_GROUP)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
# The linter would check each file again for this second way of compiling it.
set_target_properties(tilery_thread_tests watched_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(tilery_thread_tests PRIVATE -O0 -g1 -fsanitize=thread)
target_link_options(tilery_thread_tests PRIVATE -fsanitize=thread)
set(parts ${TILERY_PARTS})
list(REMOVE_ITEM parts tilery_objects tilery_portable)
target_link_libraries(tilery_thread_tests PRIVATE watched_kernels test_objects ${parts})

add_test(NAME thread_sanitizer COMMAND tilery_thread_tests --gtest_filter=*Kernel*:Threads.*)
set_tests_properties(thread_sanitizer PROPERTIES
  ENVIRONMENT "TILERY_ISA=portable;TILERY_TEST_CASES=12;TSAN_OPTIONS=halt_on_error=1")
