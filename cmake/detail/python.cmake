# Talks to the Python package: requests are JSON, and answers are CMake commands.

# The folder that holds the package: this one lies inside it in a wheel, and beside it in a checkout.
cmake_path(SET _archflags_root NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../..")
if(EXISTS "${_archflags_root}/_routes/cmake/__init__.py")
  cmake_path(SET _archflags_root NORMALIZE "${_archflags_root}/..")
endif()
if(NOT EXISTS "${_archflags_root}/archflags/_routes/cmake/__init__.py")
  message(FATAL_ERROR "archflags: the Python package is missing from ${_archflags_root}. "
                      "A vendored copy needs both folders, archflags/ and cmake/.")
endif()
set_property(GLOBAL PROPERTY _ARCHFLAGS_ROOT "${_archflags_root}")
unset(_archflags_root)

# Sets <result> to "" if there is none yet. The project may name one after including archflags.
function(_archflags_find_python result)
  get_property(python GLOBAL PROPERTY _ARCHFLAGS_PYTHON)
  get_property(named GLOBAL PROPERTY _ARCHFLAGS_PYTHON_NAMED)
  if(NOT python OR (ARCHFLAGS_PYTHON AND NOT ARCHFLAGS_PYTHON STREQUAL "${named}"))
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
      set(python "")
    endif()
    set_property(GLOBAL PROPERTY _ARCHFLAGS_PYTHON_NAMED "${ARCHFLAGS_PYTHON}")
    set_property(GLOBAL PROPERTY _ARCHFLAGS_PYTHON "${python}")
  endif()
  set(${result} "${python}" PARENT_SCOPE)
endfunction()

# The command line of archflags/_routes/cmake. Isolated, so that no other archflags can be imported.
function(_archflags_python_command result)
  _archflags_find_python(python)
  if(NOT python)
    message(FATAL_ERROR "archflags needs Python 3.10 or later; set ARCHFLAGS_PYTHON to one")
  endif()
  get_property(root GLOBAL PROPERTY _ARCHFLAGS_ROOT)
  set(${result} "${python}" -I -S -X utf8 "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run.py" "${root}"
      PARENT_SCOPE)
endfunction()

# The answer runs here, so it sets the caller's variables with PARENT_SCOPE.
function(_archflags_ask command request)
  _archflags_python_command(python)
  set(request_file "${CMAKE_BINARY_DIR}/CMakeFiles/archflags-request.json")
  file(WRITE "${request_file}" "${request}")
  execute_process(
    COMMAND ${python} ${command} "${request_file}"
    OUTPUT_VARIABLE answer ERROR_VARIABLE error RESULT_VARIABLE status ENCODING UTF-8)
  if(NOT status EQUAL 0)
    # CMake reflows a message, except for its indented lines.
    string(REPLACE "\n" "\n " error " ${error}")
    message(FATAL_ERROR "archflags cannot plan this build (${status}):\n${error}")
  endif()
  cmake_language(EVAL CODE "${answer}")
endfunction()

# The named variables as the members of a JSON object, without its braces. Each value is a string.
function(_archflags_json _result)
  set(_members "")
  foreach(_name IN LISTS ARGN)
    string(REPLACE "\\" "\\\\" _text "${${_name}}")
    string(REPLACE "\"" "\\\"" _text "${_text}")
    string(APPEND _members ", \"${_name}\": \"${_text}\"")
  endforeach()
  string(SUBSTRING "${_members}" 2 -1 _members)
  set(${_result} "${_members}" PARENT_SCOPE)
endfunction()

# A message, unless it is the last one that was printed on this topic.
function(_archflags_say topic mode text)
  get_property(said GLOBAL PROPERTY _ARCHFLAGS_SAID_${topic})
  if(NOT "${text}" STREQUAL "${said}")
    message(${mode} "archflags: ${text}")
    set_property(GLOBAL PROPERTY _ARCHFLAGS_SAID_${topic} "${text}")
  endif()
endfunction()
