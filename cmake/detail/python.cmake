# Talks to the Python package, in JSON.

# The folder that holds the package: this one lies inside it in a wheel, and beside it in a checkout.
cmake_path(SET _archflags_root NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../..")
if(EXISTS "${_archflags_root}/_routes/cmake.py")
  cmake_path(SET _archflags_root NORMALIZE "${_archflags_root}/..")
endif()
if(NOT EXISTS "${_archflags_root}/archflags/_routes/cmake.py")
  message(FATAL_ERROR "archflags: the Python package is missing from ${_archflags_root}. "
                      "A vendored copy needs both folders, archflags/ and cmake/.")
endif()
set_property(GLOBAL PROPERTY _ARCHFLAGS_ROOT "${_archflags_root}")
unset(_archflags_root)

function(_archflags_find_python result)
  get_property(python GLOBAL PROPERTY _ARCHFLAGS_PYTHON)
  if(NOT python)
    if(ARCHFLAGS_PYTHON)
      set(candidates "${ARCHFLAGS_PYTHON}")
    else()
      set(candidates "${Python_EXECUTABLE}" "${Python3_EXECUTABLE}" python3 python python3.14
                     python3.13 python3.12 python3.11 python3.10)
    endif()
    foreach(candidate IN LISTS candidates)
      execute_process(
        COMMAND "${candidate}" -I -S -X utf8 -c
                "import sys\nif sys.version_info >= (3, 10): print(sys.executable)"
        OUTPUT_VARIABLE python OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET ENCODING UTF-8)
      if(EXISTS "${python}")
        break()
      endif()
    endforeach()
    if(NOT EXISTS "${python}")
      message(FATAL_ERROR "archflags needs Python 3.10 or later; set ARCHFLAGS_PYTHON to one")
    endif()
    set_property(GLOBAL PROPERTY _ARCHFLAGS_PYTHON "${python}")
  endif()
  set(${result} "${python}" PARENT_SCOPE)
endfunction()

# The command line of archflags/_routes/cmake.py. Isolated, so that no other archflags can be imported.
function(_archflags_python_command result)
  _archflags_find_python(python)
  get_property(root GLOBAL PROPERTY _ARCHFLAGS_ROOT)
  set(${result} "${python}" -I -S -B -X utf8 "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run.py" "${root}"
      PARENT_SCOPE)
endfunction()

function(_archflags_ask reply command request)
  _archflags_python_command(python)
  set(request_file "${CMAKE_BINARY_DIR}/CMakeFiles/archflags-request.json")
  file(WRITE "${request_file}" "${request}")
  execute_process(
    COMMAND ${python} ${command} "${request_file}"
    OUTPUT_VARIABLE output ERROR_VARIABLE error RESULT_VARIABLE status ENCODING UTF-8)
  if(NOT status EQUAL 0)
    # CMake reflows a message, except for its indented lines.
    string(REPLACE "\n" "\n " error " ${error}")
    message(FATAL_ERROR "archflags cannot plan this build (${status}):\n${error}")
  endif()
  set(${reply} "${output}" PARENT_SCOPE)
endfunction()

function(_archflags_json_string result text)
  string(REPLACE "\\" "\\\\" text "${text}")
  string(REPLACE "\"" "\\\"" text "${text}")
  set(${result} "\"${text}\"" PARENT_SCOPE)
endfunction()

# The JSON array at a path of keys, as a list.
function(_archflags_json_list result json)
  set(items "")
  string(JSON array GET "${json}" ${ARGN})
  string(JSON count LENGTH "${array}")
  set(index 0)
  while(index LESS count)
    string(JSON item GET "${array}" ${index})
    string(REPLACE ";" "\\;" item "${item}")
    list(APPEND items "${item}")
    math(EXPR index "${index} + 1")
  endwhile()
  set(${result} "${items}" PARENT_SCOPE)
endfunction()

# Prints the list, its origin and the toolkit, unless they are those printed last.
function(_archflags_print_summary reply)
  string(JSON summary GET "${reply}" summary)
  get_property(printed GLOBAL PROPERTY _ARCHFLAGS_SUMMARY)
  if(NOT "${summary}" STREQUAL "${printed}")
    message(STATUS "archflags: ${summary}")
    set_property(GLOBAL PROPERTY _ARCHFLAGS_SUMMARY "${summary}")
  endif()
endfunction()
