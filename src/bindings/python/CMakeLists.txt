find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp ops/*.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE ${TILERY_PARTS})

target_compile_definitions(_core PRIVATE TILERY_VERSION="${PROJECT_VERSION}")
install(TARGETS _core LIBRARY DESTINATION .)
