# What archflags.backend includes in project().

# A build folder that is kept keeps its compiler. If CMake is told of another, it starts again with
# an empty cache, and so without this file and the list.
if(_ARCHFLAGS_NVCC)
  if(_ARCHFLAGS_FIRST_NVCC AND NOT _ARCHFLAGS_FIRST_NVCC STREQUAL _ARCHFLAGS_NVCC)
    message(FATAL_ERROR "archflags: this build takes ${_ARCHFLAGS_NVCC}, but its folder was set up "
                        "for ${_ARCHFLAGS_FIRST_NVCC}. Delete ${CMAKE_BINARY_DIR} and build again.")
  endif()
  set(_ARCHFLAGS_FIRST_NVCC "${_ARCHFLAGS_NVCC}" CACHE INTERNAL "")
endif()

# A vendored copy has no entry points to lead scikit-build-core here.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH archflags_DIR)
list(APPEND CMAKE_MODULE_PATH "${archflags_DIR}")
include("${archflags_DIR}/ArchFlags.cmake")

# A run that only asks whether the project uses CUDA.
if(_ARCHFLAGS_TRIAL)
  cmake_language(DEFER CALL file TOUCH "${_ARCHFLAGS_TRIAL}")
  cmake_language(DEFER CALL message FATAL_ERROR "archflags: the trial ends here")
endif()
