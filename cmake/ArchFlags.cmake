# archflags: per-source CUDA architecture flags, a dispatch table, and a check after linking.
# Include it before or after project(). See docs/cmake.md.
#
# No rule about architectures lives in CMake. These files describe the project to the Python package
# beside them, and run the commands that it answers with.

if(CMAKE_VERSION VERSION_LESS 3.24)
  message(FATAL_ERROR "archflags needs CMake 3.24 or later, and this is ${CMAKE_VERSION}")
endif()

cmake_policy(GET CMP0104 _archflags_policy)
string(COMPARE NOTEQUAL "${_archflags_policy}" NEW _ARCHFLAGS_OLD_CMP0104)
cmake_policy(PUSH)
cmake_policy(VERSION 3.24)

if(NOT COMMAND archflags_add_kernel)
  foreach(_archflags_module
      detail/python detail/settings detail/variable detail/torch detail/declare detail/link_check
      detail/finish archflags_add_kernel archflags_get_flags archflags_get_images
      archflags_target_sources)
    include("${CMAKE_CURRENT_LIST_DIR}/${_archflags_module}.cmake")
  endforeach()
endif()

_archflags_undo_earlier_torch()
_archflags_adopt_directory("${CMAKE_CURRENT_SOURCE_DIR}")
_archflags_hold_list()

cmake_policy(POP)
