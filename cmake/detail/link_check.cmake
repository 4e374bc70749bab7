# After a target is linked, compares the images in its objects and in its file with the plan.

# Where a target's generated files go.
function(_archflags_folder result target)
  get_property(directory TARGET ${target} PROPERTY BINARY_DIR)
  set(${result} "${directory}/CMakeFiles/${target}.archflags" PARENT_SCOPE)
endfunction()

# Added with the first declaration, so that it comes before steps that may strip or move the file.
# CMake allows no such step on an object library or from another directory: the plan has other ways.
function(_archflags_check_after_link target)
  get_property(type TARGET ${target} PROPERTY TYPE)
  get_property(directory TARGET ${target} PROPERTY BINARY_DIR)
  if(NOT type STREQUAL "OBJECT_LIBRARY" AND directory STREQUAL CMAKE_CURRENT_BINARY_DIR)
    _archflags_folder(folder ${target})
    _archflags_python_command(python)
    add_custom_command(TARGET ${target} POST_BUILD
                       COMMAND ${python} check "${folder}/check-$<CONFIG>.txt" VERBATIM)
    set_property(TARGET ${target} PROPERTY _ARCHFLAGS_CHECKED TRUE)
  endif()
endfunction()
