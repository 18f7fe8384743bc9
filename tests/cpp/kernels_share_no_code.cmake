# Fails if a kernel's object file defines a function that is not named for its instruction set.
# The linker could give that copy to code that runs on any CPU.
execute_process(COMMAND ${NM} --demangle --defined-only --extern-only ${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[][]" "" symbols "${symbols}")
string(REGEX MATCHALL " [TW] [^\n]*" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "found no functions in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "tilery::${ISA}::|\\(tilery::Isa\\)${NUMBER}>|__clang_call_terminate")
if(functions)
  list(JOIN functions "\n" functions)
  message(FATAL_ERROR "compiled for ${ISA}, but shared with other code:\n${functions}")
endif()
