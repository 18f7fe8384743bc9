# Fails unless LIBRARY exports every function of tilery.h, and nothing that HEADERS do not declare.
# It may also export what the Python module, MODULE, takes from it.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND ${NM} --dynamic --demangle --defined-only --format=just-symbols ${LIBRARY}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(MODULE)
  execute_process(COMMAND ${NM} --dynamic --demangle --undefined-only --format=just-symbols ${MODULE}
                  OUTPUT_VARIABLE taken COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "[[(][^\n]*" "" taken "${taken}")
  string(REGEX MATCHALL "[^\n]+" taken "${taken}")
endif()
# Names alone, with no parameters or ABI tags.
string(REGEX REPLACE "[[(][^\n]*" "" symbols "${symbols}")
string(REGEX REPLACE "(typeinfo|typeinfo name|vtable) for " "" symbols "${symbols}")
string(REGEX MATCHALL "[^\n]+" symbols "${symbols}")

file(READ ${HEADERS}/tilery.h c_header)
string(REGEX MATCHALL "tilery_[a-z0-9_]+\\(" missing "${c_header}")
list(TRANSFORM missing REPLACE "\\(" "")
file(GLOB headers ${HEADERS}/*.hpp)
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(APPEND cpp_headers "${text}")
endforeach()

foreach(symbol IN LISTS symbols)
  if(symbol IN_LIST missing)
    list(REMOVE_ITEM missing ${symbol})
    continue()
  endif()
  if(symbol IN_LIST taken)
    continue()
  endif()
  # A function or a class that is marked TILERY_API, or a member of such a class.
  if(symbol MATCHES "^tilery::(ascend::|detail::)?([A-Za-z0-9_]+)")
    if(cpp_headers MATCHES "TILERY_API ([^;({]* )?${CMAKE_MATCH_2}(\\(| [:{])")
      continue()
    endif()
  endif()
  list(APPEND strays "${symbol}")
endforeach()
if(strays OR missing)
  message(FATAL_ERROR "exported, but not public: ${strays}\nin tilery.h, but not exported: ${missing}")
endif()
