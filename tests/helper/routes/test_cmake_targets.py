"""Every kind of CMake target and source gets its flags, and its check."""

import pytest

from tests.helper.builds import (
    AWKWARD,
    INCLUDE,
    build,
    cmake_project,
    compiled_for,
    configure,
    kernels,
    said,
    script,
)
from tests.tools import run

pytestmark = pytest.mark.usefixtures("nvcc")

PROJECT = "project(demo LANGUAGES CXX CUDA)"


def test_sources_come_in_as_they_do_for_target_sources(tmp_path):
    project = cmake_project(
        tmp_path,
        INCLUDE,
        PROJECT,
        "add_library(offers INTERFACE)",
        "target_sources(offers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/offered.cu>)",
        'add_library(demo STATIC "$<$<BOOL:1>:a.cu;b.cu>" $<IF:$<BOOL:0>,missing.cu,c.cu> d.cpp)',
        "set_source_files_properties(d.cpp PROPERTIES LANGUAGE CUDA)",
        "target_sources(demo PRIVATE listed.cu $<$<BOOL:0>:missing.xyz>)",
        "target_link_libraries(demo PRIVATE offers)",
        "add_library(demo::alias ALIAS demo)",
        "archflags_target_sources(demo::alias SOURCES made.cu listed.cu beside.cu REQUIRES wgmma)",
        "add_custom_command(OUTPUT made.cu listed.cu COMMAND false)",
        "add_custom_command(OUTPUT ${PROJECT_SOURCE_DIR}/beside.cu COMMAND false)",
        "archflags_get_images(images demo::alias SOURCE made.cu)",
        'message(STATUS "made=${images}.")',
        files={**kernels("a", "b", "c", "offered"), "d.cpp": ""},
    )
    assert "made=sm_90a." in configure(project, "8.0;9.0")
    assert {name.removeprefix("demo/"): each for name, each in compiled_for(project).items()} == {
        **dict.fromkeys(["a.cu", "b.cu", "c.cu", "d.cpp", "offered.cu"], "sm_80 sm_90"),
        **dict.fromkeys(["made.cu", "listed.cu", "beside.cu"], "sm_90a"),
    }


def test_a_flag_beside_the_list_is_reported_wherever_it_is_set(tmp_path):
    flag = "-gencode=arch=compute_75,code=sm_75"
    project = cmake_project(
        tmp_path,
        INCLUDE,
        PROJECT,
        "add_library(on_source STATIC a.cu)",
        f"set_property(SOURCE a.cu PROPERTY COMPILE_OPTIONS $<$<COMPILE_LANGUAGE:CUDA>:{flag}>)",
        "add_library(declared STATIC)",
        "archflags_target_sources(declared SOURCES b.cu)",
        'set_property(SOURCE b.cu PROPERTY COMPILE_FLAGS "-O3 -arch sm_75")',
        "add_library(flags INTERFACE)",
        f"target_compile_options(flags INTERFACE {flag})",
        "add_library(inherits STATIC c.cu)",
        "target_link_libraries(inherits flags)",
        "add_library(own STATIC c.cu)",
        f"target_compile_options(own PRIVATE {flag})",
        "add_library(quiet STATIC c.cu)",
        "target_compile_options(quiet PRIVATE -Xcompiler=-march=x86-64)",
        files=kernels("a", "b", "c"),
    )
    output = said(configure(project, "8.0"))
    places = {
        "on_source": "the properties of a.cu",
        "declared": "the properties of b.cu",
        "inherits": "the interface of flags",
    }
    for name, place in places.items():
        assert (
            f"{name} gets the arch list, but also has a -gencode or -arch flag in {place}" in output
        )
    assert output.count("CMake Warning") == 3 and "own keeps its own" in output
    assert compiled_for(project)["own/c.cu"] == "sm_75"


KINDS = """
add_library(module MODULE)
add_subdirectory(sub)
archflags_target_sources(program SOURCES main.cu)
archflags_target_sources(archive SOURCES a.cu)
add_library(objects OBJECT)
archflags_target_sources(objects SOURCES a.cu)
add_library(user SHARED $<TARGET_OBJECTS:objects>)
set_target_properties(objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
set_target_properties(module PROPERTIES OUTPUT_NAME "my module" PREFIX "" SUFFIX .pyd.so)
"""
SUBDIRECTORY = """
archflags_target_sources(module SOURCES ../a.cu)
add_executable(program)
add_library(archive STATIC)
set_target_properties(program PROPERTIES VERSION 2 RUNTIME_OUTPUT_DIRECTORY bin/$<CONFIG>)
"""


@pytest.mark.parametrize("generator", ["Ninja Multi-Config", "Unix Makefiles"])
def test_a_named_target_is_checked_wherever_it_was_declared(tmp_path, generator):
    files = {**kernels("a"), "main.cu": "int main() {}", "sub/CMakeLists.txt": SUBDIRECTORY}
    project = cmake_project(tmp_path / AWKWARD, INCLUDE, PROJECT, KINDS, files=files)
    # In place of each compile, one object that has no declaration, and is compiled once.
    stray = tmp_path / "stray.o"
    run("nvcc", "-c", "-Xcompiler=-fPIC", project / "main.cu", "-o", stray)
    copies = f'while [ "$1" != -o ]; do [ "$1" = -MF ] && : > "$2"; shift; done; cp "{stray}" "$2"'
    launcher = f"-DCMAKE_CUDA_COMPILER_LAUNCHER={script(tmp_path / 'launcher', copies)}"
    configure(project, "8.0", launcher, generator=generator)
    for target in ("module", "program", "archive", "objects", "user"):
        output = build(project, "--target", target, check=False)
        assert "got no flags from archflags" in output, target


def test_precompiled_headers_and_a_table_in_a_library(tmp_path):
    """Declared from a subdirectory too, so that the check wraps the link and lets it pass."""
    project = cmake_project(
        tmp_path / AWKWARD,
        INCLUDE,
        PROJECT,
        "set(CMAKE_UNITY_BUILD ON)",
        "add_library(objects OBJECT)",
        "add_library(archive STATIC)",
        "target_precompile_headers(archive PRIVATE <cstddef>)",
        "add_subdirectory(sub)",
        "foreach(library objects archive)",
        "  add_executable(uses_${library} main.cpp)",
        "  target_link_libraries(uses_${library} PRIVATE ${library})",
        "endforeach()",
        files={
            "sub/CMakeLists.txt": """
                archflags_add_kernel(objects OP op VARIANT objects SOURCES v.cu header.cu)
                set_property(SOURCE header.cu TARGET_DIRECTORY objects PROPERTY HEADER_FILE_ONLY ON)
                archflags_add_kernel(archive OP op VARIANT archive SOURCES v.cu)""",
            "sub/header.cu": "#error not compiled",
            "sub/v.cu": """
                #include <archflags/variant.h>
                namespace ARCHFLAGS_NAMESPACE { const int entry = 1; }
                ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);""",
            "main.cpp": """
                #include <archflags/dispatch.h>
                #include <cstdio>
                int main() { std::puts(archflags::select<int>("op", 80).row->variant); }""",
        },
    )
    configure(project, "8.0")
    build(project)
    for library in ("objects", "archive"):
        assert run(project / f"build/uses_{library}").stdout == f"{library}\n"


def test_a_target_that_makes_ptx(tmp_path):
    project = cmake_project(
        tmp_path,
        INCLUDE,
        PROJECT,
        "add_library(demo OBJECT)",
        "set_target_properties(demo PROPERTIES CUDA_PTX_COMPILATION ON)",
        "archflags_target_sources(demo SOURCES a.cu REQUIRES wgmma)",
        files=kernels("a"),
    )
    assert "demo makes no objects, so it is not checked" in configure(project, "compute_90")
    build(project)
    assert ".target sm_90a" in next(project.rglob("a.ptx")).read_text()


@pytest.mark.parametrize("one_declaration", [True, False])
def test_configuring_grows_in_step_with_the_sources(tmp_path, one_declaration):
    def work(count):
        """The size of all arguments of all the commands that CMake runs."""
        names = [f"kernel_instantiation_{index}.cu" for index in range(count)]
        groups = [" ".join(names)] if one_declaration else names
        calls = [f"archflags_target_sources(demo SOURCES {group})" for group in groups]
        lines = [INCLUDE, PROJECT, "add_library(demo SHARED)", *calls]
        project = cmake_project(tmp_path / f"{count:03}", *lines, files=dict.fromkeys(names, ""))
        return len(configure(project, "9.0", "--trace-expand"))

    few, more, most = work(10), work(50), work(90)
    assert most - more < 1.05 * (more - few)


def test_every_keyword_and_setting_reaches_the_plan(tmp_path):
    project = cmake_project(
        tmp_path,
        INCLUDE,
        'set(ARCHFLAGS_DEFAULT "3.5;8.6;9.0;12.0")',
        "set(ARCHFLAGS_PTX newest)",
        PROJECT,
        "add_library(demo STATIC plain.cu)",
        'archflags_target_sources(demo SOURCES a.cu ARCHS "8.0+PTX;9.0a" NEAREST DEFINE A B=2)',
        'archflags_target_sources(demo SOURCES b.cu GPUS >=9.0 "!=12.0" PREFER a ALLOW_STUBS k*)',
        "archflags_target_sources(demo SOURCES b.cu GPUS 8.x)",
        "archflags_target_sources(demo SOURCES c.cu MIN_CUDA 99.0 DEFINE C DEFINE_ABSENT NO_C D=0)",
        "archflags_get_images(images demo SOURCE b.cu)",
        "archflags_get_flags(LIST list GPUS >8.6 PREFER 12.0f OPTIONAL)",
        'message(STATUS "${images} | ${list} | ${CMAKE_CUDA_ARCHITECTURES}.")',
        files=kernels("plain", "a", "b", "c"),
    )
    output = configure(project)
    assert "dropped 3.5" in output
    assert "sm_86;sm_90a | 9.0;12.0f;compute_120 | 86-real;90-real;120." in output
    assert compiled_for(project) == {
        "demo/plain.cu": "sm_86 sm_90 sm_120 compute_120",
        "demo/a.cu": "sm_80 sm_90a compute_80",
        "demo/b.cu": "sm_86 sm_90a",
    }
    assert "-DA=1 -DB=2 -DD=0 -DNO_C=1" in (project / "build/compile_commands.json").read_text()
    assert '["k*"]' in "".join(path.read_text() for path in project.rglob("*.archflags/*.json"))
    configure(project, "8.0")
    assert compiled_for(project)["demo/plain.cu"] == "sm_80 compute_80"
