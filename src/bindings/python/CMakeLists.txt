find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(TRANSFORM TILERY_OPERATORS REPLACE "(.+)" "ops/\\1.cpp" OUTPUT_VARIABLE operator_sources)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS ${sources} ${operator_sources})
target_link_libraries(_core PRIVATE ${TILERY_PARTS})

list(TRANSFORM TILERY_OPERATORS REPLACE "(.+)" "X(\\1)" OUTPUT_VARIABLE each_operator)
list(JOIN each_operator " " each_operator)
file(CONFIGURE OUTPUT operator_list.hpp CONTENT "#define TILERY_EACH_OPERATOR(X) ${each_operator}\n")
target_include_directories(_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(_core PRIVATE TILERY_VERSION="${PROJECT_VERSION}")
install(TARGETS _core LIBRARY DESTINATION .)
