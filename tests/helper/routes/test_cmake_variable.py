"""The user's list against fallbacks and caches, and what CMAKE_CUDA_ARCHITECTURES holds."""

import collections
import json
import re
import sys

import pytest

from archflags._routes.cmake import variable
from archflags._routes.cmake.script import Script
from tests.helper.builds import (
    INCLUDE,
    build,
    cmake_project,
    compiled_for,
    configure,
    kernels,
    said,
    script,
    write,
)
from tests.tools import ROOT

pytestmark = pytest.mark.usefixtures("nvcc")

PROJECT = "project(demo LANGUAGES CUDA)"
TARGETS = """
message(STATUS "holds=${CMAKE_CUDA_ARCHITECTURES}.")
add_library(plain STATIC a.cu)
add_library(declared STATIC)
archflags_target_sources(declared SOURCES a.cu)
"""
IF_UNDEFINED = (
    "if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)\nset(CMAKE_CUDA_ARCHITECTURES 86-real)\nendif()"
)
IF_FALSE = IF_UNDEFINED.replace("DEFINED ", "")
CACHED = 'set(CMAKE_CUDA_ARCHITECTURES 86-real CACHE STRING "CUDA architectures")'


def project_of(folder, *lines, **options):
    return cmake_project(folder, *lines, TARGETS, files=kernels("a"), **options)


def both(project):
    [images] = set(compiled_for(project).values())
    return images


@pytest.mark.parametrize(
    ("lines", "policies"),
    [
        ((INCLUDE, IF_UNDEFINED, PROJECT), "3.24"),
        ((INCLUDE, PROJECT, IF_FALSE), "3.24"),
        ((PROJECT, INCLUDE, IF_FALSE), "3.24"),
        ((INCLUDE, CACHED, PROJECT), "3.18"),
        (("project(demo NONE)", INCLUDE, "enable_language(CUDA)", IF_UNDEFINED), "3.16"),
    ],
    ids=["undefined", "false", "include last", "cached", "old policies"],
)
def test_a_fallback_applies_only_without_a_list(tmp_path, lines, policies):
    """All in one build folder, which must remember neither the list nor the fallback."""
    project = project_of(tmp_path, *lines, policies=policies)
    output = configure(project, env={"CUDAARCHS": "90"}, detect=policies == "3.16")
    assert "holds=90." in output and both(project) == "sm_90 compute_90"
    configure(project)
    assert both(project) == "sm_86"
    output = configure(project, env={"CUDAARCHS": "80-real"})
    assert both(project) == "sm_80" and "CMake Warning" not in output


def test_a_cached_copy_of_the_environment_goes_stale(tmp_path):
    copy = 'set(TORCH_CUDA_ARCH_LIST "$ENV{TORCH_CUDA_ARCH_LIST}" CACHE STRING "")'
    project = project_of(tmp_path, copy, INCLUDE, PROJECT)
    for arch_list, expected in (("8.0", "sm_80"), ("8.9", "sm_89"), (None, "sm_80")):
        configure(project, arch_list)
        assert both(project) == expected


def test_a_list_beats_an_earlier_define_and_says_so(tmp_path):
    project = project_of(tmp_path, INCLUDE, PROJECT)
    configure(project, None, "-DCMAKE_CUDA_ARCHITECTURES=80")
    output = configure(project, "8.9")
    assert both(project) == "sm_89"
    assert "(8.9) comes before the CMake variable CMAKE_CUDA_ARCHITECTURES (80)" in output


def test_an_unconditional_set_wins_and_the_user_is_told(tmp_path):
    project = project_of(tmp_path, INCLUDE, PROJECT, "set(CMAKE_CUDA_ARCHITECTURES 75-real)")
    output = said(configure(project, "8.9"))
    assert compiled_for(project) == {"plain/a.cu": "sm_75", "declared/a.cu": "sm_89"}
    assert "so plain will not be built for the environment's TORCH_CUDA_ARCH_LIST (8.9)" in output
    output = said(configure(project, env={"CUDAARCHS": "89"}))
    assert both(project) == "sm_75" and "comes before the environment's CUDAARCHS (89)" in output
    assert "CMake Warning" not in configure(project)


def test_a_preset_beats_the_fallback_of_a_toolchain_file(tmp_path):
    preset = {"name": "p", "toolchainFile": "board.cmake", "environment": {"CUDAARCHS": "89-real"}}
    presets = json.dumps({"version": 3, "configurePresets": [preset]})
    project = project_of(tmp_path, INCLUDE, PROJECT)
    write(project, {"CMakePresets.json": presets, "board.cmake": CACHED})
    configure(project, None, "--preset=p", detect=True)
    assert both(project) == "sm_89"


def test_the_variable_can_be_tested_appended_to_and_passed_on(tmp_path):
    project = project_of(
        tmp_path,
        INCLUDE,
        PROJECT,
        "include(CheckSourceCompiles)",
        'check_source_compiles(CUDA "static_assert(__CUDA_ARCH_LIST__ == 890); int main(){}" SEEN)',
        "list(APPEND CMAKE_CUDA_ARCHITECTURES 87-real)",
    )
    output = configure(project, env={"CUDAARCHS": "89-real"})
    assert "SEEN - Success" in output and "holds=89-real;87-real." in output
    assert both(project) == "sm_87 sm_89"
    assert "holds=75-real;80-real;86-real;89-real;90-real;100-real;120;87-real." in configure(
        project
    )


def test_each_target_gets_the_list_that_stands_where_it_is_made(tmp_path):
    project = cmake_project(
        tmp_path,
        PROJECT,
        "add_library(early STATIC a.cu)",
        INCLUDE,
        "function(scoped)",
        "  set(ARCHFLAGS_ARCH_LIST 8.7)",
        "  add_library(scoped STATIC a.cu)",
        "endfunction()",
        "scoped()",
        "add_subdirectory(sub)",
        "add_library(late STATIC a.cu)",
        "cmake_language(DEFER CALL add_library deferred STATIC a.cu)",
        files={
            **kernels("a"),
            "sub/CMakeLists.txt": f"""
                {INCLUDE}
                add_library(first STATIC ../a.cu)
                set(ARCHFLAGS_ARCH_LIST 12.0f)
                add_library(second STATIC ../a.cu)
                set(ARCHFLAGS_ARCH_LIST 9.0a)
                add_library(third STATIC ../a.cu)""",
        },
    )
    assert "keeps its own" not in configure(project, "8.0")
    assert {name.removesuffix("/a.cu"): each for name, each in compiled_for(project).items()} == {
        **dict.fromkeys(["early", "late", "deferred", "first"], "sm_80"),
        "scoped": "sm_87",
        "second": "sm_120f",
        "third": "sm_90a",
    }


def test_a_bad_list_is_an_error_only_where_it_is_used(tmp_path):
    project = project_of(tmp_path, INCLUDE, PROJECT, 'set(ARCHFLAGS_UNSUPPORTED "${MODE}")')
    assert "'3.5' is not a target" in configure(project, "3.5;8.0", check=False)
    configure(project, "3.5;8.0", "-DMODE=drop")
    assert both(project) == "sm_80"


@pytest.mark.parametrize(
    ("suffix", "held"),
    [
        ("", "90-real;120-real"),
        ("a?", "90a-real;120a-real;121a-real"),
        ("(a|f)?", "90a-real;120f-real"),
    ],
)
def test_the_nearest_value_that_a_cmake_takes(tmp_path, suffix, held):
    item = f"[0-9]+{suffix}(-real|-virtual)?"
    test = f'NOT CMAKE_CUDA_ARCHITECTURES MATCHES "^({item}(;{item}|;)*|all)$")'
    write(tmp_path, {"Modules/CMakeDetermineCUDACompiler.cmake": test})
    settings = collections.defaultdict(str, TORCH_CUDA_ARCH_LIST_ENV="9.0a;12.0f")
    answer = Script()
    variable.hold(collections.defaultdict(str, settings=settings, CMAKE_ROOT=tmp_path), answer)
    assert re.search(r"held\]=\] \[=\[\n(.*?)\]", str(answer))[1] == held
    assert ("refuses 90a-real;120f-real" in str(answer)) == ("f" not in suffix)


def test_another_release_behind_the_same_nvcc_is_refused(tmp_path, nvcc):
    wrapper = script(tmp_path / "cuda/nvcc", f'exec "{nvcc}" "$@"')
    project = project_of(tmp_path, INCLUDE, PROJECT)
    configure(project, "8.0", f"-DCMAKE_CUDA_COMPILER={wrapper}")
    script(wrapper, f'[ "$1" = --version ] && echo "release 14.7," && exit\nexec "{nvcc}" "$@"')
    message = "is now CUDA 14.7, but this build folder was set up for 1"
    assert message in build(project, "--target", "declared", check=False)
    assert message in said(configure(project, "8.0", check=False))


def test_fetch_content_gives_the_helper_alone(tmp_path):
    project = project_of(
        tmp_path,
        PROJECT,
        "include(FetchContent)",
        f'FetchContent_Declare(archflags SOURCE_DIR "{ROOT.as_posix()}")',
        "FetchContent_MakeAvailable(archflags)",
    )
    assert "holds=89-real." in configure(project, "8.9")
    assert compiled_for(project) == {"plain/a.cu": "sm_89", "declared/a.cu": "sm_89"}
    configure(project, "8.9", "-DARCHFLAGS_BUILD_NVFP4=ON")
    assert compiled_for(project)["archflags_nvfp4/quantize.cu"] == "sm_89"


def test_the_library_refuses_gpus_before_turing(tmp_path, nvcc):
    """With an nvcc that claims to have 7.0, as CUDA 12 does."""
    claim = f"""[ "$1" = --help ] && echo "'sm_70'"\nexec "{nvcc}" "$@\""""
    project = cmake_project(
        tmp_path,
        "project(demo CXX CUDA)",
        f'set(CMAKE_CUDA_COMPILER "{script(tmp_path / "nvcc", claim)}")',
        f'add_subdirectory("{ROOT.as_posix()}" archflags)',
    )
    output = said(configure(project, "7.0;8.0", "-DARCHFLAGS_BUILD_NVFP4=ON", check=False))
    assert "needs compute capability 7.5 or later, but the arch list has sm_70." in output


def test_the_project_may_name_its_python_after_the_include(tmp_path):
    late = f'set(ARCHFLAGS_PYTHON "{sys.executable}")'
    project = project_of(tmp_path, INCLUDE, PROJECT, late)
    assert "holds=89-real." in configure(project, "8.9", "-DARCHFLAGS_PYTHON=missing")
    project_of(tmp_path, INCLUDE, PROJECT)
    assert "needs Python 3.10" in configure(project, "8.9", "-DARCHFLAGS_PYTHON=gone", check=False)


def test_a_project_with_one_list_and_no_declaration_compiles_as_it_would_alone(tmp_path):
    lines = [INCLUDE, PROJECT, "add_library(demo a.cu)"]
    project = cmake_project(tmp_path, *lines, files=kernels("a"))
    configure(project, env={"CMAKE_CUDA_ARCHITECTURES": "89-real"})
    assert both(project) == "sm_89"
    assert "run.py" not in (project / "build/build.ninja").read_text()
