# Collects the places that a list can come from. Python decides between them.

# What the user or the project gave as CMAKE_CUDA_ARCHITECTURES, or "".
function(_archflags_user_architectures result)
  set(value "${CMAKE_CUDA_ARCHITECTURES}")
  if(value STREQUAL "archflags-NOTFOUND")
    set(value "${_ARCHFLAGS_HIDDEN_ARCHITECTURES}")
  endif()
  # project() caches nvcc's default, or CUDAARCHS as it was then, under this help text. -D replaces
  # the text. A cache editor keeps it, but then the value is no longer the one first seen.
  get_property(help CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY HELPSTRING)
  if("${help}" STREQUAL "CUDA architectures")
    if(NOT DEFINED CACHE{_ARCHFLAGS_CMAKE_DEFAULT})
      set(_ARCHFLAGS_CMAKE_DEFAULT "$CACHE{CMAKE_CUDA_ARCHITECTURES}" CACHE INTERNAL "")
    endif()
    if(value STREQUAL "$CACHE{_ARCHFLAGS_CMAKE_DEFAULT}")
      set(value "")
    endif()
  endif()
  set(${result} "${value}" PARENT_SCOPE)
endfunction()

# An environment variable. When make or ninja reruns CMake in a shell that lacks the variable, its
# last value holds, or an edit to CMakeLists.txt would change what is built. CMake has no variable
# that tells such a run from the user's own, so this works where there is a /proc.
function(_archflags_environment result name)
  set(value "$ENV{${name}}")
  if(value STREQUAL "" AND EXISTS /proc/self/cmdline)
    file(STRINGS /proc/self/cmdline rerun REGEX "^--(regenerate-during-build|check-build-system)$")
    if(rerun)
      set(value "$CACHE{_ARCHFLAGS_LAST_${name}}")
    endif()
  endif()
  string(REGEX REPLACE "[\r\n]" " " value "${value}")  # the cache holds one line
  set(_ARCHFLAGS_LAST_${name} "${value}" CACHE INTERNAL "")
  set(${result} "${value}" PARENT_SCOPE)
endfunction()

function(_archflags_settings result)
  if(CMAKE_CUDA_COMPILER_ID AND NOT CMAKE_CUDA_COMPILER_ID STREQUAL "NVIDIA")
    message(FATAL_ERROR "archflags needs nvcc, but the CUDA compiler is ${CMAKE_CUDA_COMPILER_ID}")
  endif()
  set(nvcc "")
  if(CMAKE_CUDA_COMPILER)
    list(GET CMAKE_CUDA_COMPILER 0 nvcc)
  endif()
  set(list "${ARCHFLAGS_ARCH_LIST}")
  _archflags_user_architectures(cmake)
  _archflags_environment(cudaarchs CUDAARCHS)
  _archflags_environment(torch TORCH_CUDA_ARCH_LIST)
  if(NOT "${TORCH_CUDA_ARCH_LIST}" STREQUAL "")
    set(torch "${TORCH_CUDA_ARCH_LIST}")
  endif()
  _archflags_environment(unsupported ARCHFLAGS_UNSUPPORTED)
  if(NOT "${ARCHFLAGS_UNSUPPORTED}" STREQUAL "")
    set(unsupported "${ARCHFLAGS_UNSUPPORTED}")
  endif()
  foreach(name nvcc list cmake cudaarchs torch unsupported)
    _archflags_json_string(${name} "${${name}}")
  endforeach()
  set(${result} "{\"CMAKE_CUDA_COMPILER\": ${nvcc}, \"ARCHFLAGS_ARCH_LIST\": ${list},
    \"TORCH_CUDA_ARCH_LIST\": ${torch}, \"CMAKE_CUDA_ARCHITECTURES\": ${cmake},
    \"CUDAARCHS\": ${cudaarchs}, \"ARCHFLAGS_UNSUPPORTED\": ${unsupported}}" PARENT_SCOPE)
endfunction()
