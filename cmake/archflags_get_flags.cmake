# archflags_get_flags([GENCODE <variable>] [ARCHITECTURES <variable>] [IMAGES <variable>]
#                     [LIST <variable>] [REQUIRES <feature>...] [ARCHS <target>... [NEAREST]]
#                     [GPUS <word>...] [PREFER <word>...] [MIN_CUDA <version>] [OPTIONAL])
#
# The arch list as nvcc flags, as a value for the CUDA_ARCHITECTURES property, as image names, or
# in the spelling of TORCH_CUDA_ARCH_LIST. If no entry suits the declaration the configuration
# fails, because nvcc with no flag builds for its default; with OPTIONAL the variables are empty.
function(archflags_get_flags)
  set(forms GENCODE ARCHITECTURES IMAGES LIST)
  _archflags_parse_declaration(0 OPTIONAL "${forms}" "")
  _archflags_check_arguments(archflags_get_flags)
  if("${arg_GENCODE}${arg_ARCHITECTURES}${arg_IMAGES}${arg_LIST}" STREQUAL "")
    message(FATAL_ERROR "archflags_get_flags needs GENCODE, ARCHITECTURES, IMAGES or LIST <variable>")
  endif()
  _archflags_settings(settings "${CMAKE_CURRENT_SOURCE_DIR}")
  _archflags_declaration(declaration)
  _archflags_ask(flags "{\"settings\": ${settings}, \"declaration\": ${declaration}}")
  foreach(form IN LISTS forms)
    if(DEFINED arg_${form})
      set("${arg_${form}}" "${answer_${form}}" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()
