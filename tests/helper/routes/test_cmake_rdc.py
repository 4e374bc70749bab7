"""Relocatable device code under CMake: every device link holds the images of all its sources."""

import re

import pytest

from tests.helper.builds import (
    INCLUDE,
    build,
    cmake_project,
    configure,
    counted,
    images,
    kernels,
    said,
)

pytestmark = pytest.mark.usefixtures("nvcc")

PROJECT = "project(demo LANGUAGES CXX CUDA)"


def test_device_linking_takes_the_union(tmp_path):
    project = cmake_project(
        tmp_path,
        INCLUDE,
        "project(demo LANGUAGES CUDA)",
        "add_library(demo SHARED callee.cu)",
        "set_target_properties(demo PROPERTIES CUDA_SEPARABLE_COMPILATION ON)",
        "archflags_add_kernel(demo OP f VARIANT fp4 SOURCES caller.cu REQUIRES fp4_cvt)",
        "target_link_options(demo PRIVATE $<HOST_LINK:LINKER:--no-undefined>)",
        files={
            "callee.cu": "__device__ int callee() { return 1; }",
            "caller.cu": """
                #include <archflags/variant.h>
                __device__ int callee();
                namespace ARCHFLAGS_NAMESPACE {
                __global__ void kernel(int* out) { *out = callee(); }
                const int entry = 0;
                }
                ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);""",
        },
    )
    configure(project, "9.0;12.0")
    build(project)
    linked = project / "build/CMakeFiles/demo.dir/cmake_device_link.o"
    assert images(linked) == counted("sm_90 sm_120f")


def test_relocatable_code_in_a_static_library_does_not_lose_its_suffix_unnoticed(tmp_path):
    project = cmake_project(
        tmp_path,
        INCLUDE,
        "project(demo LANGUAGES CUDA)",
        "set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)",
        "foreach(name open resolved)",
        "  add_library(${name} STATIC)",
        "  archflags_target_sources(${name} SOURCES a.cu REQUIRES wgmma)",
        "endforeach()",
        "set_target_properties(resolved PROPERTIES CUDA_RESOLVE_DEVICE_SYMBOLS ON)",
        files=kernels("a"),
    )
    output = configure(project, "9.0", generator="Ninja Multi-Config")
    assert "open has relocatable code for sm_90a" in output and "resolved has" not in output
    build(project, "--config", "Release", "--target", "resolved")
    assert images(next(project.rglob("cmake_device_link.o"))) == counted("sm_90a")
    assert "has relocatable" not in configure(project, "9.0a", generator="Ninja Multi-Config")


LIBRARIES = """
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_library(core STATIC a.cu)
add_library(hopper STATIC)
archflags_target_sources(hopper SOURCES b.cu REQUIRES wgmma)
add_library(objects OBJECT)
archflags_target_sources(objects SOURCES b.cu REQUIRES wgmma)
set_target_properties(core hopper objects PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
add_library(by_flag STATIC)
archflags_target_sources(by_flag SOURCES b.cu REQUIRES wgmma)
target_compile_options(by_flag PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-rdc=true>)
add_library(whole STATIC)
archflags_target_sources(whole SOURCES b.cu REQUIRES wgmma)
add_library(between INTERFACE)
target_link_libraries(between INTERFACE $<BUILD_INTERFACE:hopper>)
add_library(demo::between ALIAS between)

foreach(library core hopper by_flag whole demo::between)
  string(MAKE_C_IDENTIFIER uses_${library} name)
  add_library(${name} SHARED host.cpp)
  target_link_libraries(${name} PRIVATE ${library})
  set_property(TARGET ${name} PROPERTY CUDA_RESOLVE_DEVICE_SYMBOLS ON)
endforeach()
archflags_target_sources(uses_core SOURCES b.cu REQUIRES wgmma)
add_library(uses_objects SHARED $<TARGET_OBJECTS:objects>)
add_library(own SHARED host.cpp)
target_link_libraries(own PRIVATE hopper)
set_target_properties(uses_objects PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
set_target_properties(own PROPERTIES CUDA_ARCHITECTURES 80-real)
"""
FILES = {**kernels("a", "b"), "host.cpp": "void* a_kernel(); void* api() { return a_kernel(); }"}


def test_a_device_link_takes_the_images_of_its_libraries(tmp_path):
    project = cmake_project(tmp_path, INCLUDE, PROJECT, LIBRARIES, files=FILES)
    output = said(configure(project, "8.0;9.0"))
    rules = re.findall(
        r"build CMakeFiles/(\w+)\.dir/\S*device_link\.o:.*\n((?:  .*\n)+)",
        (project / "build/build.ninja").read_text(),
    )
    linked = {name: " ".join(re.findall(r",code=\[?(\w+)", flags)) for name, flags in rules}
    assert linked == {
        "uses_core": "sm_80 sm_90 sm_90a",
        "uses_hopper": "sm_90a",
        "uses_by_flag": "sm_90a",
        "uses_whole": "sm_80 sm_90",
        "uses_demo__between": "sm_90a",
        "uses_objects": "sm_90a",
        "own": "sm_80",
    }
    assert "own keeps its own architectures, so its device link drops" in output
    assert output.count("CMake Warning") == 1
    build(project, "--target", "uses_core")
    device_link = project / "build/CMakeFiles/uses_core.dir/cmake_device_link.o"
    assert images(device_link) == counted("sm_80 sm_90 sm_90a")


def test_the_device_link_gets_its_flags_under_old_policies(tmp_path):
    project = cmake_project(
        tmp_path,
        INCLUDE,
        PROJECT,
        "add_library(demo SHARED)",
        "set_target_properties(demo PROPERTIES CUDA_SEPARABLE_COMPILATION ON)",
        "archflags_target_sources(demo SOURCES a.cu)",
        files=kernels("a"),
        policies="3.17",
    )
    configure(project, "9.0a")
    build(project)
    device_link = project / "build/CMakeFiles/demo.dir/cmake_device_link.o"
    assert images(device_link) == counted("sm_90a")
