# The stand-in for CANN's interface, and the runner of `tilery emulate`. See docs/emulate.md.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS runner/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")

# Authors' code links against this, so it exports everything.
add_library(tilery_cann SHARED ${sources})
target_include_directories(tilery_cann PUBLIC include runner)
target_link_libraries(tilery_cann PRIVATE ${CMAKE_DL_LIBS})
# Findings get their source lines from the chain of frame pointers.
target_compile_options(tilery_cann PRIVATE -Wall -Wextra $<$<BOOL:${TILERY_WERROR}>:-Werror>
  $<$<CONFIG:Release>:-O2> -fno-omit-frame-pointer -fwrapv -ffp-contract=off -fno-math-errno)
target_link_options(tilery_cann PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(tilery_cann PROPERTIES CXX_VISIBILITY_PRESET default
  UNITY_BUILD ${TILERY_UNITY} UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

add_executable(tilery_cann_runner runner/main.cpp)
target_link_libraries(tilery_cann_runner PRIVATE tilery_cann)
set_target_properties(tilery_cann_runner PROPERTIES INSTALL_RPATH $ORIGIN)

install(TARGETS tilery_cann tilery_cann_runner DESTINATION cann/lib)
install(DIRECTORY include DESTINATION cann)
