# For a project that adds this repository as a subdirectory: as if it had included ArchFlags.cmake.

message(STATUS "archflags: the helper alone. For the NVFP4 library, set ARCHFLAGS_BUILD_NVFP4 to ON.")

get_property(parent DIRECTORY PROPERTY PARENT_DIRECTORY)
_archflags_adopt_directory("${parent}")
if(DEFINED _ARCHFLAGS_HELD)
  foreach(name CMAKE_CUDA_ARCHITECTURES _ARCHFLAGS_HELD _ARCHFLAGS_HIDDEN)
    set(${name} "${${name}}" PARENT_SCOPE)
  endforeach()
endif()
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH modules)
set(CMAKE_MODULE_PATH ${CMAKE_MODULE_PATH} "${modules}" PARENT_SCOPE)
