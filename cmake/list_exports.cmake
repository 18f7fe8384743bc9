# Writes SCRIPT, a version script. It exports the C interface, whatever HEADERS mark TILERY_API, and
# whatever the objects USERS need from namespace tilery.
cmake_minimum_required(VERSION 3.25)

set(patterns "tilery_*")
foreach(header IN LISTS HEADERS)
  file(READ ${header} text)
  string(REGEX MATCHALL "TILERY_API [^;({:]*(::[^;({:]*)*(\\(| [:{])" declarations "${text}")
  foreach(declaration IN LISTS declarations)
    string(REGEX MATCH "([A-Za-z0-9_]+)(\\(| [:{])$" name "${declaration}")
    set(name ${CMAKE_MATCH_1})
    string(LENGTH "${name}" length)
    # A function or a method; a const method; a class's type information.
    foreach(kind IN ITEMS _ZN _ZNK _ZT?N)
      foreach(scope IN ITEMS 6tilery 6tilery6ascend 6tilery6detail)
        list(APPEND patterns "${kind}${scope}${length}${name}*")
      endforeach()
    endforeach()
  endforeach()
endforeach()

if(USERS)
  execute_process(COMMAND ${NM} --undefined-only ${USERS}
                  OUTPUT_VARIABLE needed COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "_Z[A-Z]+6tilery[^\n]+" needed "${needed}")
  list(APPEND patterns ${needed})
endif()
list(REMOVE_DUPLICATES patterns)
list(JOIN patterns ";\n  " patterns)
file(WRITE ${SCRIPT} "{ global:\n  ${patterns};\nlocal: *; };\n")
