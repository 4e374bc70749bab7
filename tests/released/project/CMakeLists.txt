# Every command, keyword and variable of the release, used as its manual has them.
cmake_minimum_required(VERSION 3.24)
project(released CXX CUDA)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)

set(ARCHFLAGS_ARCH_LIST "3.5;12.0")
set(ARCHFLAGS_UNSUPPORTED drop)
find_package(archflags 0.1 CONFIG REQUIRED)
include(ArchFlags)

add_executable(released main.cpp)
set_target_properties(released PROPERTIES ARCHFLAGS_REBUILD_COMMAND "make LIST={list}")
archflags_target_sources(released SOURCES plain.cu REQUIRES fp4_cvt ARCHS 12.0f DEFINE HAVE_PLAIN
                         REQUIRED)
archflags_add_kernel(released OP op VARIANT hopper SOURCES variant.cu ARCHS 9.0a DEFINE HAVE_HOPPER)
archflags_add_kernel(released OP op VARIANT fp4 SOURCES variant.cu REQUIRES fp4_cvt DEFINE HAVE_FP4
                     REQUIRED)

archflags_get_images(of_source released SOURCE plain.cu)
archflags_get_images(of_variant released OP op VARIANT fp4)
archflags_get_images(left_out released OP op VARIANT hopper)
archflags_get_flags(GENCODE gencode ARCHITECTURES architectures IMAGES images REQUIRES fp4_cvt)
archflags_get_flags(IMAGES none ARCHS 9.0a OPTIONAL)
file(WRITE "${CMAKE_BINARY_DIR}/answers.txt"
     "${of_source}|${of_variant}|${left_out}|${gencode}|${architectures}|${images}|${none}")
