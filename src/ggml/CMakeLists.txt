# The plug-in for llama.cpp. It needs no ggml to build. See docs/llama.md.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/preload\\.cpp$")
add_library(tilery_ggml MODULE ${sources})
target_link_libraries(tilery_ggml PRIVATE tilery)
tilery_export_only(tilery_ggml "ggml_backend_init; tilery_ggml_attach")
set_target_properties(tilery_ggml PROPERTIES UNITY_BUILD ${TILERY_UNITY} UNITY_BUILD_BATCH_SIZE 0)
# ggml keeps pointers into it for good.
target_link_options(tilery_ggml PRIVATE LINKER:-z,nodelete)

add_library(tilery_ggml_preload MODULE preload.cpp)
target_compile_options(tilery_ggml_preload PRIVATE -fno-exceptions)
target_link_options(tilery_ggml_preload PRIVATE LINKER:--as-needed)

foreach(target IN ITEMS tilery_ggml tilery_ggml_preload)
  target_include_directories(${target} PRIVATE ..)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${TILERY_WERROR}>:-Werror>)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN BUILD_RPATH $ORIGIN)
  install(TARGETS ${target} LIBRARY DESTINATION lib)
endforeach()
