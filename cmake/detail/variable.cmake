# Keeps the arch list in CMAKE_CUDA_ARCHITECTURES, where a project's fallback, try_compile and every
# new target see it. _ARCHFLAGS_HELD is the value that was put there, so any other is the project's.

define_property(DIRECTORY PROPERTY _ARCHFLAGS_ADOPTED INHERITED)

# The targets of this directory and those below it get the list, unless they choose for themselves.
function(_archflags_adopt_directory directory)
  get_property(adopted DIRECTORY "${directory}" PROPERTY _ARCHFLAGS_ADOPTED)
  if(NOT adopted)
    set_property(DIRECTORY "${directory}" PROPERTY _ARCHFLAGS_ADOPTED TRUE)
    _archflags_forget_architectures("${directory}" "$CACHE{CMAKE_CUDA_ARCHITECTURES}")
  endif()
endfunction()

# For targets that were made before archflags came, and inherited this value.
function(_archflags_forget_architectures directory inherited)
  get_property(targets DIRECTORY "${directory}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(value TARGET ${target} PROPERTY CUDA_ARCHITECTURES)
    if("${value}" STREQUAL inherited)
      set_property(TARGET ${target} PROPERTY CUDA_ARCHITECTURES)
    endif()
  endforeach()
endfunction()

# Until CUDA is enabled a kept folder must look like a new one, or a fallback would take the entry
# that CMake or archflags cached for a list. CMake caches its default only once, so it is put back.
function(_archflags_withhold_entry)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  _archflags_is_cmakes_entry(is_cmakes)
  if(is_cmakes AND NOT "CUDA" IN_LIST languages)
    unset(CMAKE_CUDA_ARCHITECTURES CACHE)
  endif()
endfunction()
_archflags_withhold_entry()

function(_archflags_hold_list)
  if(CMAKE_CUDA_COMPILER_LOADED AND _ARCHFLAGS_CMAKE_DEFAULT AND NOT _ARCHFLAGS_OLD_CMP0104
     AND NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES "${_ARCHFLAGS_CMAKE_DEFAULT}" CACHE STRING "CUDA architectures")
  endif()
  get_property(adopted DIRECTORY PROPERTY _ARCHFLAGS_ADOPTED)
  get_property(inside_torch GLOBAL PROPERTY _ARCHFLAGS_INSIDE_TORCH)
  if(NOT adopted OR inside_torch)
    return()
  endif()
  _archflags_settings(settings "${CMAKE_CURRENT_SOURCE_DIR}")
  set(held "")
  if(settings MATCHES "(ARCH_LIST|ARCHITECTURES|CUDAARCHS|DEFAULT)_(GIVEN|ENV)\": \"[^\"]")
    _archflags_spell_list(held "${settings}")
  elseif(CMAKE_CUDA_SIZEOF_DATA_PTR)  # CMake has tested the compiler, which a long list slows
    _archflags_spell_guess(held "${settings}")
  endif()
  if(held STREQUAL "")
    return()
  endif()

  # Under the old policy CMP0126, set(CACHE) removes a variable unless its entry has a type.
  get_property(type CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY TYPE)
  if("${type}" STREQUAL "UNINITIALIZED")
    set_property(CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY TYPE STRING)
  elseif(NOT type)
    set(CMAKE_CUDA_ARCHITECTURES "${held}" CACHE STRING "CUDA architectures")
    set(_ARCHFLAGS_CMAKE_DEFAULT "${held}" CACHE INTERNAL "")
  endif()
  _archflags_list_variable(CMAKE_CUDA_ARCHITECTURES "${CMAKE_CURRENT_SOURCE_DIR}")
  if(CMAKE_CUDA_ARCHITECTURES_BY STREQUAL "project")
    set(_ARCHFLAGS_HIDDEN "${CMAKE_CUDA_ARCHITECTURES_GIVEN}" PARENT_SCOPE)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${held}" PARENT_SCOPE)
  set(_ARCHFLAGS_HELD "${held}" PARENT_SCOPE)
endfunction()

# What the variable should hold, or "" to leave it. A target that inherits the value is later given
# the exact list of these settings.
function(_archflags_spell_list result settings)
  string(MD5 key "${settings}")
  get_property(known GLOBAL PROPERTY _ARCHFLAGS_SPELLING_${key} SET)
  _archflags_find_python(python)
  if(python AND NOT known)
    _archflags_json(members CMAKE_ROOT CMAKE_VERSION CMAKE_CUDA_COMPILER_LOADED _ARCHFLAGS_HIDDEN)
    _archflags_ask(hold "{\"settings\": ${settings}, ${members}}")
    set_property(GLOBAL PROPERTY _ARCHFLAGS_SPELLING_${key} "${held}")
  endif()
  get_property(held GLOBAL PROPERTY _ARCHFLAGS_SPELLING_${key})
  if(held)
    set_property(GLOBAL PROPERTY "_ARCHFLAGS_SETTINGS_OF_${held}" "${settings}")
  endif()
  set(${result} "${held}" PARENT_SCOPE)
endfunction()

# With no list from anyone, a fallback that comes after CUDA is enabled keeps its turn.
function(_archflags_spell_guess result settings)
  file(STRINGS "${CMAKE_CURRENT_SOURCE_DIR}/CMakeLists.txt" fallback
       REGEX "^[^#]*NOT +CMAKE_CUDA_ARCHITECTURES *\\)")
  if(_ARCHFLAGS_OLD_CMP0104 AND NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(held "")
  elseif(fallback)
    set(held OFF)
  else()
    _archflags_spell_list(held "${settings}")
  endif()
  set(${result} "${held}" PARENT_SCOPE)
endfunction()

# The settings whose list a target gets, or "" if it has chosen its own architectures.
function(_archflags_followed_settings result target)
  get_property(value TARGET ${target} PROPERTY CUDA_ARCHITECTURES)
  get_property(directory TARGET ${target} PROPERTY BINARY_DIR)
  get_property(adopted DIRECTORY "${directory}" PROPERTY _ARCHFLAGS_ADOPTED)
  get_directory_property(last DIRECTORY "${directory}" DEFINITION CMAKE_CUDA_ARCHITECTURES)
  _archflags_list_variable(CMAKE_CUDA_ARCHITECTURES "${directory}")
  set(inherits FALSE)
  if("${value}" STREQUAL last AND NOT CMAKE_CUDA_ARCHITECTURES_BY STREQUAL "project"
     AND (last OR CMAKE_CUDA_ARCHITECTURES_BY STREQUAL ""))
    set(inherits TRUE)
  endif()
  if(adopted AND (inherits OR "${value}" STREQUAL ""))
    # The directory's last word counts, as set(CACHE) and set(ENV{}) cannot be watched.
    _archflags_settings(settings "${directory}")
  else()
    get_property(settings GLOBAL PROPERTY "_ARCHFLAGS_SETTINGS_OF_${value}")
  endif()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

macro(_archflags_watch_settings _archflags_variable _archflags_access)
  if("${_archflags_access}" STREQUAL "MODIFIED_ACCESS"
     OR "${_archflags_access}" STREQUAL "UNKNOWN_MODIFIED_ACCESS"
     OR "${_archflags_access}" STREQUAL "REMOVED_ACCESS")
    _archflags_hold_list()
  endif()
endmacro()
foreach(_archflags_name CMAKE_CUDA_COMPILER_LOADED CMAKE_CUDA_SIZEOF_DATA_PTR ARCHFLAGS_ARCH_LIST
                        TORCH_CUDA_ARCH_LIST ARCHFLAGS_DEFAULT ARCHFLAGS_PTX ARCHFLAGS_UNSUPPORTED
                        ARCHFLAGS_PYTHON)
  variable_watch(${_archflags_name} _archflags_watch_settings)
endforeach()
