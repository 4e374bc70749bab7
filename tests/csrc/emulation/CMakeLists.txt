# Libraries for tests only: the shipped Blackwell sources, built for any GPU from 9.0, with software
# in place of the instructions that it lacks. See docs/emulation.md. Nothing here is installed.
cmake_minimum_required(VERSION 3.24)

get_filename_component(root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
include("${root}/cmake/ArchFlags.cmake")
project(archflags_nvfp4_emulation LANGUAGES CXX CUDA)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

file(GLOB api CONFIGURE_DEPENDS "${root}/csrc/api/*.cpp")

function(add_test_library target file)
  add_library(${target} SHARED ${api})
  target_compile_features(${target} PRIVATE cxx_std_17 cuda_std_17)
  target_compile_definitions(${target} PRIVATE NVFP4_BUILDING)
  # include/ comes first, so its headers replace the instruction wrappers of the same name.
  target_include_directories(${target} PRIVATE include "${root}/csrc" "${root}/csrc/include")
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file}
    CUDA_RUNTIME_LIBRARY Static
    CUDA_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden)
endfunction()

add_test_library(archflags_nvfp4 archflags_nvfp4_emulation)
foreach(op gemm grouped_gemm)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT sm12x_emulated
    SOURCES "${root}/csrc/sm12x/${op}.cu" REQUIRES tma REQUIRED)
endforeach()
foreach(op quantize split_quantize dequantize)
  archflags_add_kernel(archflags_nvfp4 OP ${op} VARIANT fp4_cvt_emulated
    SOURCES "${root}/csrc/fp4_cvt/${op}.cu" REQUIRED)
endforeach()

# For test_mutation.py: the same gemm, but two lanes of each quad load each other's scales.
set(math "${root}/csrc/sm12x/math.cuh")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${math}")
file(READ "${math}" right)
string(REPLACE "at.member * 8" "(at.member ^ 1) * 8" swapped "${right}")
if(swapped STREQUAL right)
  message(FATAL_ERROR "${math} has changed: update the mutation above to swap its scale lanes")
endif()
file(CONFIGURE OUTPUT mutant/sm12x/math.cuh CONTENT "${swapped}" @ONLY)

add_test_library(mutant archflags_nvfp4_mutant)
target_include_directories(mutant BEFORE PRIVATE "${PROJECT_BINARY_DIR}/mutant")
archflags_add_kernel(mutant OP gemm VARIANT sm12x_emulated
  SOURCES "${root}/csrc/sm12x/gemm.cu" REQUIRES tma REQUIRED)
