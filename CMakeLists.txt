# The NVFP4 library: one declaration per kernel variant, in order of preference within an op.
cmake_minimum_required(VERSION 3.24)

include("${CMAKE_CURRENT_LIST_DIR}/cmake/ArchFlags.cmake")

# A project that adds this folder, by FetchContent or add_subdirectory, gets the helper alone.
if(NOT CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND NOT ARCHFLAGS_BUILD_NVFP4)
  include(cmake/detail/subproject.cmake)
  return()
endif()

project(archflags_nvfp4 VERSION 0.1.0 LANGUAGES CXX CUDA)

archflags_get_flags(IMAGES too_old)
list(FILTER too_old INCLUDE REGEX "_([56].|7[0-4])$")
if(too_old)
  list(JOIN too_old " " too_old)
  message(FATAL_ERROR "archflags: the NVFP4 library needs compute capability 7.5 or later, but the "
                      "arch list has ${too_old}. Take the older GPUs out of the list.")
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_library(archflags_nvfp4 SHARED
  csrc/api/base.cpp
  csrc/api/checks.cpp
  csrc/api/device_scope.cpp
  csrc/api/error.cpp
  csrc/api/matmul.cpp
  csrc/api/matmul_checks.cpp
  csrc/api/pack.cpp
  csrc/api/quantize.cpp)
target_compile_features(archflags_nvfp4 PRIVATE cxx_std_17 cuda_std_17)
target_compile_definitions(archflags_nvfp4 PRIVATE NVFP4_BUILDING)
target_include_directories(archflags_nvfp4
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>" "$<INSTALL_INTERFACE:include>"
  PRIVATE csrc)
target_include_directories(archflags_nvfp4 SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
set_target_properties(archflags_nvfp4 PROPERTIES
  CUDA_RUNTIME_LIBRARY Static
  CUDA_VISIBILITY_PRESET hidden
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  EXPORT_NAME nvfp4
  ARCHFLAGS_REBUILD_COMMAND
    [[TORCH_CUDA_ARCH_LIST="{list}" pip install --no-cache-dir --force-reinstall --no-deps ./nvfp4]])
add_library(archflags_nvfp4::nvfp4 ALIAS archflags_nvfp4)

# Only the C ABI is exported, so that the static CUDA runtime cannot meet another in the process.
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  set(exports "${PROJECT_SOURCE_DIR}/csrc/exports.map")
  target_link_options(archflags_nvfp4 PRIVATE
    "LINKER:--version-script=${exports}" LINKER:--no-undefined)
  set_property(TARGET archflags_nvfp4 APPEND PROPERTY LINK_DEPENDS "${exports}")
endif()

# These two take longest to compile, so they come first.
foreach(op gemm grouped_gemm)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT sm100
    SOURCES csrc/sm100/${op}.cu REQUIRES tcgen05 ARCHS 10.0f 10.0a 11.0f 11.0a)
endforeach()
archflags_get_images(sm100_images archflags_nvfp4 OP gemm VARIANT sm100)
if(sm100_images)
  include(csrc/sm100/cutlass.cmake)
  nvfp4_use_cutlass(csrc/sm100/gemm.cu csrc/sm100/grouped_gemm.cu)
endif()

# It calls the kernel of grouped_gemm, so it has the same targets.
archflags_add_kernel(archflags_nvfp4 OP experts VARIANT sm100
  SOURCES csrc/sm100/experts.cu REQUIRES tcgen05 ARCHS 10.0f 10.0a 11.0f 11.0a)

# runs.cu is the kernel of the grouped ops too.
archflags_add_kernel(archflags_nvfp4 OP experts VARIANT sm90
  SOURCES csrc/sm90/runs.cu csrc/sm90/experts.cu REQUIRES wgmma)
foreach(op gemm linear linear_fp8 grouped_gemm grouped_linear)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT sm90
    SOURCES csrc/sm90/${op}.cu REQUIRES wgmma)
endforeach()

foreach(op gemm grouped_gemm)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT sm12x
    SOURCES csrc/sm12x/${op}.cu REQUIRES nvfp4_mma_sync)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT portable SOURCES csrc/portable/${op}.cu)
endforeach()

archflags_add_kernel(archflags_nvfp4 OP experts VARIANT sm12x
  SOURCES csrc/sm12x/experts.cu REQUIRES nvfp4_mma_sync)
foreach(op linear grouped_linear experts)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT portable
    SOURCES csrc/portable/${op}.cu REQUIRES bf16_mma)
endforeach()

foreach(op quantize split_quantize dequantize)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT fp4_cvt
    SOURCES csrc/fp4_cvt/${op}.cu REQUIRES fp4_cvt)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT portable SOURCES csrc/portable/${op}.cu)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT simple SOURCES csrc/simple/${op}.cu)
endforeach()

include(CMakePackageConfigHelpers)
set(package_dir lib/cmake/archflags_nvfp4)
write_basic_package_version_file(archflags_nvfp4ConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS archflags_nvfp4 EXPORT archflags_nvfp4
  LIBRARY DESTINATION lib RUNTIME DESTINATION lib ARCHIVE DESTINATION lib)
install(EXPORT archflags_nvfp4
  NAMESPACE archflags_nvfp4:: FILE archflags_nvfp4Config.cmake DESTINATION ${package_dir})
install(FILES "${PROJECT_BINARY_DIR}/archflags_nvfp4ConfigVersion.cmake" DESTINATION ${package_dir})
install(DIRECTORY csrc/include/ DESTINATION include)
