# Fails if a kernel's object file defines a function that is not named for its instruction set.
# The linker could give that copy to code that runs on any CPU.
set(isas portable avx2 avx512 avx512vnni avx512bf16 neon neondot neoni8mm neonbf16)
list(FIND isas ${ISA} number)
execute_process(COMMAND ${NM} --demangle --defined-only --extern-only ${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[][]" "" symbols "${symbols}")
string(REGEX MATCHALL " [TW] [^\n]*" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "found no functions in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "tilery::${ISA}::|\\(tilery::Isa\\)${number}>|__clang_call_terminate")
if(functions)
  list(JOIN functions "\n" functions)
  message(FATAL_ERROR "compiled for ${ISA}, but shared with other code:\n${functions}")
endif()
