# Keeps find_package(Torch) away from the architectures.
#
# torch's Caffe2 package parses TORCH_CUDA_ARCH_LIST by rules of its own, appends its -gencode flags
# to CMAKE_CUDA_FLAGS, where they reach every target, and sets CMAKE_CUDA_ARCHITECTURES to OFF.

# Sets <result> to CMAKE_CUDA_FLAGS without the flags that torch appended. If a later torch keeps
# them in another variable, they stay, and the link check reports them.
function(_archflags_without_torch_flags result)
  set(flags "${CMAKE_CUDA_FLAGS}")
  if(NVCC_FLAGS_EXTRA MATCHES "^-gencode")
    list(JOIN NVCC_FLAGS_EXTRA " " appended)
    string(REPLACE " ${appended}" "" flags "${flags}")
  endif()
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()

# For torch found after archflags. find_package sets CMAKE_FIND_PACKAGE_NAME as it enters a package
# and resets it as it leaves: in between, torch sees a harmless list.
function(_archflags_shield_from_torch access package)
  get_property(inside GLOBAL PROPERTY _ARCHFLAGS_INSIDE_TORCH)
  set(shielded TORCH_CUDA_ARCH_LIST CMAKE_CUDA_ARCHITECTURES)
  if(NOT inside AND package STREQUAL "Torch" AND access MATCHES "MODIFIED")
    set_property(GLOBAL PROPERTY _ARCHFLAGS_INSIDE_TORCH TRUE)
    set_property(GLOBAL PROPERTY _ARCHFLAGS_AROUND_TORCH "${_ARCHFLAGS_PACKAGE}")
    foreach(name IN LISTS shielded)
      _archflags_uncached(saved ${name} "${CMAKE_CURRENT_SOURCE_DIR}")
      set_property(GLOBAL PROPERTY _ARCHFLAGS_SAVED_${name} "${saved}")
    endforeach()
    set(TORCH_CUDA_ARCH_LIST 8.0 PARENT_SCOPE)
  elseif(inside)
    get_property(around GLOBAL PROPERTY _ARCHFLAGS_AROUND_TORCH)
    if(access MATCHES "MODIFIED" AND NOT package STREQUAL "${around}")
      return()  # one of torch's own dependencies
    endif()
    foreach(name IN LISTS shielded)
      get_property(saved GLOBAL PROPERTY _ARCHFLAGS_SAVED_${name})
      if("${saved}" STREQUAL "")
        unset(${name} PARENT_SCOPE)
      else()
        set(${name} "${saved}" PARENT_SCOPE)
      endif()
    endforeach()
    set_property(GLOBAL PROPERTY _ARCHFLAGS_INSIDE_TORCH FALSE)
    _archflags_without_torch_flags(flags)
    if(NOT flags STREQUAL "${CMAKE_CUDA_FLAGS}")
      set(CMAKE_CUDA_FLAGS "${flags}" PARENT_SCOPE)
    endif()
    set(_archflags_left_torch TRUE PARENT_SCOPE)
  elseif(access MATCHES "MODIFIED")
    set(_ARCHFLAGS_PACKAGE "${package}" PARENT_SCOPE)
  else()
    unset(_ARCHFLAGS_PACKAGE PARENT_SCOPE)
  endif()
endfunction()

macro(_archflags_watch_for_torch _archflags_variable _archflags_access _archflags_package)
  if(NOT "${_archflags_access}" STREQUAL "READ_ACCESS"
     AND NOT "${_archflags_access}" STREQUAL "UNKNOWN_READ_ACCESS")
    _archflags_shield_from_torch("${_archflags_access}" "${_archflags_package}")
    if(_archflags_left_torch)
      unset(_archflags_left_torch)
      _archflags_hold_list()  # torch may have enabled CUDA
    endif()
  endif()
endmacro()
variable_watch(CMAKE_FIND_PACKAGE_NAME _archflags_watch_for_torch)

# For torch found before archflags.
function(_archflags_undo_earlier_torch)
  _archflags_without_torch_flags(flags)
  if(flags STREQUAL "${CMAKE_CUDA_FLAGS}")
    return()
  endif()
  set_property(GLOBAL PROPERTY _ARCHFLAGS_AFTER_TORCH TRUE)
  set(CMAKE_CUDA_FLAGS "${flags}" PARENT_SCOPE)
  unset(CMAKE_CUDA_ARCHITECTURES PARENT_SCOPE)
  # Targets made since then were counting on torch's flags.
  _archflags_forget_architectures("${CMAKE_CURRENT_SOURCE_DIR}" OFF)
endfunction()
