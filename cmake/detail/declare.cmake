# Records declarations on their target. finish.cmake acts on them when all are known.

# Parses the arguments of the calling function into arg_*. Every command that fits the list to a
# source takes the keywords that are named here, beside its own.
macro(_archflags_parse_declaration first options single several)
  set(arg_OPTIONS ${options} NEAREST)
  set(arg_SINGLE ${single} MIN_CUDA)
  set(arg_SEVERAL ${several} REQUIRES ARCHS GPUS PREFER)
  cmake_parse_arguments(PARSE_ARGV ${first} arg "${arg_OPTIONS}" "${arg_SINGLE}" "${arg_SEVERAL}")
endmacro()

# Refuses stray words, keywords with no value, and the absence of the keywords in ARGN.
function(_archflags_check_arguments command)
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${command}: unexpected arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  foreach(keyword IN LISTS ARGN arg_KEYWORDS_MISSING_VALUES)
    if("${arg_${keyword}}" STREQUAL "")
      message(FATAL_ERROR "${command}: ${keyword} needs a value")
    endif()
  endforeach()
endfunction()

# The caller's parsed arguments, as JSON.
function(_archflags_declaration result)
  set(names ${arg_OPTIONS} ${arg_SINGLE} ${arg_SEVERAL})
  list(TRANSFORM names PREPEND arg_)
  _archflags_json(members ${names} CMAKE_CURRENT_SOURCE_DIR CMAKE_CURRENT_BINARY_DIR)
  set(${result} "{${members}}" PARENT_SCOPE)
endfunction()

# The target that a name stands for, which may be an alias.
function(_archflags_real_target result name)
  if(NOT TARGET "${name}")
    message(FATAL_ERROR "archflags: '${name}' is not a target")
  endif()
  get_property(real TARGET ${name} PROPERTY NAME)
  set(${result} "${real}" PARENT_SCOPE)
endfunction()

function(_archflags_declare name)
  _archflags_real_target(target "${name}")
  get_property(type TARGET ${target} PROPERTY TYPE)
  get_property(imported TARGET ${target} PROPERTY IMPORTED)
  get_property(finished GLOBAL PROPERTY _ARCHFLAGS_FINISHED)
  if(imported OR type MATCHES "INTERFACE_LIBRARY|UTILITY")
    message(FATAL_ERROR "archflags: '${name}' compiles nothing, so it cannot take sources")
  elseif(NOT CMAKE_CUDA_COMPILER_LOADED)
    message(FATAL_ERROR "archflags: enable the CUDA language first, in project() or enable_language()")
  elseif(arg_SOURCES MATCHES "[^;]*\\$<[^;]*")
    message(FATAL_ERROR "archflags: SOURCES takes no generator expressions: ${CMAKE_MATCH_0}")
  elseif(finished)
    message(FATAL_ERROR "archflags: this deferred call comes after the plan was made")
  endif()

  get_property(known TARGET ${target} PROPERTY _ARCHFLAGS_SETTINGS SET)
  if(known)
    set_property(TARGET ${target} APPEND_STRING PROPERTY _ARCHFLAGS_DECLARATIONS ", ")
  else()
    _archflags_settings(settings "${CMAKE_CURRENT_SOURCE_DIR}")
    set_property(TARGET ${target} PROPERTY _ARCHFLAGS_SETTINGS "${settings}")
    _archflags_check_after_link(${target})
  endif()
  _archflags_declaration(declaration)
  set_property(TARGET ${target} APPEND_STRING PROPERTY _ARCHFLAGS_DECLARATIONS "${declaration}")

  # A quoted list, "${sources}", is several files, as it is for target_sources.
  string(REPLACE "\\;" ";" sources "${arg_SOURCES}")
  string(MD5 key "${CMAKE_CURRENT_BINARY_DIR}")
  set_property(TARGET ${target} APPEND PROPERTY _ARCHFLAGS_PLACES ${key})
  set_property(TARGET ${target} APPEND PROPERTY _ARCHFLAGS_FILES_${key} ${sources})
  set_property(GLOBAL PROPERTY _ARCHFLAGS_PLACE_${key}
               "${CMAKE_CURRENT_SOURCE_DIR}" "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()
