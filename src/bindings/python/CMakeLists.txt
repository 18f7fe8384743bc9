find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# With the stable ABI, nanobind's own code comes from the package nanobind-backend.
set(mode NB_STATIC)
if(SKBUILD_SABI_VERSION)
  set(mode BACKEND_MODULE nanobind_backend)
endif()
nanobind_add_module(_core ${mode} NB_SUPPRESS_WARNINGS $<TARGET_OBJECTS:tilery_python>)
if(TARGET nanobind-static)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ${TILERY_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endif()
target_link_libraries(_core PRIVATE tilery)
tilery_export_only(_core PyInit__core)
tilery_load_from(_core $ORIGIN/lib)
install(TARGETS _core LIBRARY DESTINATION .)

# Compiled as nanobind would compile the module's sources. They are apart from it because the library
# is linked after them, and the module after the library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ops/*.cpp)
add_library(tilery_python OBJECT ${sources})
target_link_libraries(tilery_python PRIVATE tilery_settings)
target_compile_definitions(tilery_python PRIVATE $<TARGET_PROPERTY:_core,COMPILE_DEFINITIONS>)
target_compile_options(tilery_python PRIVATE $<TARGET_PROPERTY:_core,COMPILE_OPTIONS>)
target_include_directories(tilery_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS} ${NB_DIR}/include)
if(TILERY_UNITY)
  target_precompile_headers(tilery_python PRIVATE operators.hpp)
endif()
