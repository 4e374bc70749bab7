# archflags_get_images(<variable> <target> OP <op> VARIANT <name>)
# archflags_get_images(<variable> <target> SOURCE <file>)
#
# The images of an earlier declaration, such as "sm_100f;sm_120f". Empty, and so false, if it is
# left out.
function(archflags_get_images variable name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "OP;VARIANT;SOURCE" "")
  if(DEFINED arg_SOURCE)
    _archflags_check_arguments(archflags_get_images)
    cmake_path(ABSOLUTE_PATH arg_SOURCE NORMALIZE)
  else()
    _archflags_check_arguments(archflags_get_images OP VARIANT)
  endif()
  _archflags_real_target(target "${name}")
  get_property(declarations TARGET ${target} PROPERTY _ARCHFLAGS_DECLARATIONS)
  get_property(settings TARGET ${target} PROPERTY _ARCHFLAGS_SETTINGS)
  if(NOT settings)
    set(settings null)
  endif()
  _archflags_json(members target arg_SOURCE arg_OP arg_VARIANT)
  _archflags_ask(images
                 "{\"settings\": ${settings}, \"declarations\": [${declarations}], ${members}}")
  set("${variable}" "${answer_IMAGES}" PARENT_SCOPE)
endfunction()
