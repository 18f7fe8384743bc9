# Copies the C and C++ example projects to WORK, then builds and runs them as a user would: against
# the tilery in PREFIX, or against one that is first installed from the build folder INSTALL_FROM.

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

if(NOT WORK)
  message(FATAL_ERROR "set WORK to a folder for the copies")
endif()
file(REMOVE_RECURSE ${WORK}/prefix ${WORK}/examples)
if(INSTALL_FROM)
  set(PREFIX ${WORK}/prefix)
  run(${CMAKE_COMMAND} --install ${INSTALL_FROM} --prefix ${PREFIX})
endif()
file(COPY ${CMAKE_CURRENT_LIST_DIR}/../../examples DESTINATION ${WORK})

set(warnings "-Wall -Wextra -Wpedantic -Werror")
foreach(project IN ITEMS ${WORK}/examples ${WORK}/examples/c)
  # Not as system headers, in which warnings would be silent.
  run(${CMAKE_COMMAND} -S ${project} -B ${project}/build --no-warn-unused-cli
      -DCMAKE_PREFIX_PATH=${PREFIX} -DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON
      -DCMAKE_C_FLAGS=${warnings} -DCMAKE_CXX_FLAGS=${warnings})
  run(${CMAKE_COMMAND} --build ${project}/build)
  run(${CMAKE_CTEST_COMMAND} --test-dir ${project}/build --output-on-failure --no-tests=error)
endforeach()
