# The shared library: what it exports, what it is called, and how other projects find it.

function(tilery_use_version_script target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

# Hidden visibility does not reach the standard library's templates, so the linker hides those.
function(tilery_export_only target patterns)
  set(script ${PROJECT_BINARY_DIR}/generated/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${patterns}; local: *; };\n")
  tilery_use_version_script(${target} ${script})
endfunction()

# Whatever LD_LIBRARY_PATH says, `target` takes the library that was installed with it.
function(tilery_load_from target folder)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH ${folder})
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endfunction()

add_library(tilery SHARED)
add_library(tilery::tilery ALIAS tilery)
target_link_libraries(tilery PRIVATE ${TILERY_PARTS})
target_compile_features(tilery INTERFACE cxx_std_20)
target_include_directories(tilery INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

# The Python module links this library too, so that a process has one copy of it. So the compiler
# hides nothing, and the linker exports the public names and the private ones that the module uses.
set_target_properties(${TILERY_PARTS} PROPERTIES
  CXX_VISIBILITY_PRESET default CUDA_VISIBILITY_PRESET default)
target_link_options(tilery PRIVATE LINKER:-Bsymbolic-functions)
file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tilery/*.hpp)
set(module_objects "")
if(TILERY_PYTHON)
  # CMake counts a precompiled header among the objects, and nm cannot read it.
  set(module_objects "$<FILTER:$<TARGET_OBJECTS:tilery_python>,INCLUDE,[.]o$>")
endif()
set(exports ${PROJECT_BINARY_DIR}/generated/tilery.map)
add_custom_command(OUTPUT ${exports} VERBATIM
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/list_exports.cmake ${public_headers} ${module_objects}
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DHEADERS=${public_headers}" "-DUSERS=${module_objects}"
          -DSCRIPT=${exports} -P ${CMAKE_CURRENT_LIST_DIR}/list_exports.cmake)
add_custom_target(tilery_exports DEPENDS ${exports})
add_dependencies(tilery tilery_exports)
tilery_use_version_script(tilery ${exports})

# The number rises only if the C interface's ABI breaks.
set(abi 0)
if(NOT SKBUILD)
  set_target_properties(tilery PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${abi})
else()
  # A wheel cannot hold a symbolic link, and a copy could be loaded beside the original. So there,
  # libtilery.so is the library, and libtilery.so.0 is an empty one that loads it by that name.
  set_target_properties(tilery PROPERTIES NO_SONAME ON)
  target_link_options(tilery PRIVATE LINKER:-soname,libtilery.so.${abi})
  file(CONFIGURE OUTPUT generated/empty.cpp CONTENT "")
  add_library(tilery_bare_name SHARED ${PROJECT_BINARY_DIR}/generated/empty.cpp)
  set_target_properties(tilery_bare_name PROPERTIES
    OUTPUT_NAME tilery LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
  add_library(tilery_versioned_name SHARED ${PROJECT_BINARY_DIR}/generated/empty.cpp)
  target_link_options(tilery_versioned_name PRIVATE LINKER:--no-as-needed)
  target_link_libraries(tilery_versioned_name PRIVATE tilery_bare_name)
  set_target_properties(tilery_versioned_name PROPERTIES
    OUTPUT_NAME tilery SUFFIX .so.${abi} BUILD_WITH_INSTALL_RPATH ON)
  tilery_load_from(tilery_versioned_name $ORIGIN)
  add_dependencies(tilery tilery_versioned_name)
  install(TARGETS tilery_versioned_name LIBRARY DESTINATION lib)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(tilery-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(${CMAKE_CURRENT_LIST_DIR}/tilery.pc.in tilery.pc @ONLY)
install(TARGETS tilery EXPORT tilery-config LIBRARY DESTINATION lib)
install(DIRECTORY include/tilery DESTINATION include)
install(EXPORT tilery-config NAMESPACE tilery:: DESTINATION lib/cmake/tilery)
install(FILES ${PROJECT_BINARY_DIR}/tilery-config-version.cmake DESTINATION lib/cmake/tilery)
install(FILES ${PROJECT_BINARY_DIR}/tilery.pc DESTINATION lib/pkgconfig)
