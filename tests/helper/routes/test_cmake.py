"""The CMake include, in real projects built by real CMake and nvcc."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from tests.helper.builds import (
    INCLUDE,
    build,
    cmake_project,
    configure,
    copy_example,
    counted,
    images,
    kernels,
    script,
)
from tests.tools import ROOT, need_tool, run

pytestmark = pytest.mark.usefixtures("nvcc")

CUDA_PROJECT = "project(demo LANGUAGES CXX CUDA)"


def test_the_example(tmp_path):
    project = copy_example("cmake", tmp_path)
    found = f"-Darchflags_DIR={ROOT / 'cmake'}"
    output = configure(project, "9.0;12.0", found, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    assert "round:fp4_cvt   sm_120f" in output and "12.0 is built as 12.0f" in output
    build(project)
    program = project / "build/round_fp4"
    assert images(program) == counted("sm_120f sm_90 sm_120")
    table = json.loads(run(program, env={"CUDA_VISIBLE_DEVICES": ""}).stdout)
    assert [row["images"] for row in table["kernels"]] == [["sm_120f"], ["sm_90", "sm_120"]]
    commands = json.loads((project / "build/compile_commands.json").read_text())
    [command] = [each["command"] for each in commands if each["file"] == str(project / "round.cu")]
    assert command.count("-gencode") == 1 and "code=sm_120f" in command

    configure(project, "9.0;12.0")
    assert "no work to do" in build(project)
    assert "round:fp4_cvt   left out: it requires fp4_cvt" in configure(project, "8.0")
    build(project)
    assert images(program) == counted("sm_80")

    # ninja reruns CMake in a shell that lacks the variable.
    os.utime(project / "CMakeLists.txt")
    assert "8.0 from TORCH_CUDA_ARCH_LIST" in build(project)


@pytest.mark.gpu
def test_the_example_on_a_gpu(tmp_path):
    project = copy_example("cmake", tmp_path)
    visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
    configure(project, None, f"-Darchflags_DIR={ROOT / 'cmake'}", env=visible)
    build(project)
    assert run(project / "build/round_fp4").stdout.endswith(": 0.5 -2 6\n")


SEES_EVERYTHING = """
#include "late.h"
#if !HAVE_FP4 || defined(HAVE_SM100) || LATE != 1
#error macros
#endif
"""


def test_sources_macros_and_late_settings(tmp_path):
    """With make, from a vendored copy, in a folder whose name is awkward."""
    project = tmp_path / "my dir (é) +x"
    for name in ("archflags", "cmake"):
        shutil.copytree(ROOT / name, project / "third party" / name)
    files = {name: SEES_EVERYTHING + text for name, text in kernels("plain", "a", "b").items()}
    files["b.cu"] += "static_assert(OWN == 1 && ARCHFLAGS_MAX_SHARED_MEMORY == 99 * 1024);"
    files["a.cu"] += """
        #ifdef __CUDA_ARCH__
        static_assert(ARCHFLAGS_HAS_TMA == (__CUDA_ARCH__ > 800) && !ARCHFLAGS_HAS_WGMMA);
        #endif"""
    cmake_project(
        project,
        CUDA_PROJECT,
        'list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/third party/cmake")',
        "include(ArchFlags)",
        "add_library(demo SHARED host.cpp $<$<BOOL:1>:plain.cu> sub/never.cu)",
        "archflags_target_sources(demo SOURCES a.cu)",
        "add_subdirectory(sub)",
        "target_include_directories(demo PRIVATE include)",
        "target_compile_definitions(demo PRIVATE LATE=1)",
        "target_compile_features(demo PRIVATE cuda_std_17)",
        "set_source_files_properties(b.cu PROPERTIES COMPILE_DEFINITIONS OWN=1)",
        "archflags_get_images(fp4 demo SOURCE b.cu)",
        "archflags_get_images(sm100 demo SOURCE sub/never.cu)",
        'message(STATUS "fp4=${fp4} sm100=${sm100}.")',
        "add_library(objects OBJECT)",
        "archflags_target_sources(objects SOURCES shared.cu REQUIRES fp4_cvt)",
        "add_library(follows STATIC shared.cu)",
        "add_library(own STATIC shared.cu)",
        "set_target_properties(own PROPERTIES CUDA_ARCHITECTURES 75-real)",
        files={
            **files,
            **kernels("shared"),
            "host.cpp": SEES_EVERYTHING,
            "include/late.h": "",
            "sub/never.cu": "#error left out",
            "sub/CMakeLists.txt": """
                archflags_target_sources(demo SOURCES ../b.cu REQUIRES fp4_cvt DEFINE HAVE_FP4)
                archflags_target_sources(demo SOURCES never.cu ARCHS 10.0f DEFINE HAVE_SM100)""",
        },
    )
    output = configure(project, "8.0 12.1", generator="Unix Makefiles")
    assert "fp4=sm_121f sm100=." in output and "own keeps its own architectures" in output
    build(project)
    out = project / "build"
    assert images(out / "libdemo.so") == counted("sm_80 sm_121 sm_80 sm_121 sm_121f")
    assert images(out / "CMakeFiles/objects.dir/shared.cu.o") == counted("sm_121f")
    assert images(out / "libfollows.a") == counted("sm_80 sm_121")
    assert images(out / "libown.a") == counted("sm_75")


def test_quotes_dollars_and_semicolons_stay_text(tmp_path):
    name, command = "a$b ${c} 'd'.cu", 'cd "a;b" && X="{list}" $HOME/${x} $<0:y> \\ */'
    project = cmake_project(
        tmp_path / "$HOME $x",
        INCLUDE,
        CUDA_PROJECT,
        "add_executable(demo main.cpp)",
        f"archflags_add_kernel(demo OP f VARIANT v SOURCES [[{name}]] REQUIRES tcgen05)",
        f"set_property(TARGET demo PROPERTY ARCHFLAGS_REBUILD_COMMAND [[{command}]])",
        # nvcc itself cannot compile such a path, so this target is only configured.
        "add_library(twice EXCLUDE_FROM_ALL)",
        f"archflags_add_kernel(twice OP f VARIANT a SOURCES [[{name}]] REQUIRES wgmma)",
        f"archflags_add_kernel(twice OP f VARIANT b SOURCES [[{name}]])",
        files={
            name: "",
            "main.cpp": """
                #include <archflags/dispatch.h>
                #include <cstdio>
                int main() { std::puts(archflags::select<int>("f", 100).error.c_str()); }""",
        },
    )
    assert "f:a  sm_90a" in configure(project, "9.0")
    [second_unit] = (project / "build").rglob(name)
    assert second_unit.read_text().endswith(f'#include "{project / name}"\n')
    build(project)
    assert run(project / "build/demo").stdout.endswith(command.replace("{list}", "9.0;10.0") + "\n")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A project whose compiler launcher passes nvcc's arguments through `sed $EDIT`."""
    project = tmp_path_factory.mktemp("proofs")
    launcher = script(
        project / "launcher",
        'for a in "$@"; do shift; set -- "$@" "$(printf %s "$a" | sed "${EDIT:-}")"; done\n'
        'if [ -n "$STALL" ]; then touch "$STALL"; sleep 600; fi\n'
        'exec "$@"',
    )
    cmake_project(
        project,
        INCLUDE,
        "project(demo LANGUAGES CUDA)",
        "add_library(featured SHARED)",
        "archflags_target_sources(featured SOURCES a.cu REQUIRES fp4_cvt)",
        "add_library(written_for STATIC)",
        "archflags_target_sources(written_for SOURCES a.cu ARCHS 12.0f)",
        "add_library(general SHARED)",
        "archflags_target_sources(general SOURCES a.cu)",
        "add_library(objects OBJECT)",
        "archflags_target_sources(objects SOURCES a.cu)",
        files=kernels("a"),
    )
    configure(project, "12.0f", f"-DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}")
    return project


@pytest.mark.parametrize(
    ("target", "message"),
    [("featured", "requires fp4_cvt, which this target lacks"), ("written_for", "suffix was lost")],
)
def test_a_stripped_suffix_stops_the_compile(guarded, target, message):
    options = ("--clean-first", "--target", target)
    assert message in build(guarded, *options, env={"EDIT": "s/_120f/_120/g"}, check=False)
    build(guarded, *options)


@pytest.mark.parametrize("target", ["general", "objects"])
@pytest.mark.parametrize(
    ("env", "has"),
    [
        ({"NVCC_APPEND_FLAGS": "-gencode=arch=compute_80,code=sm_80"}, "sm_80"),
        ({"EDIT": "s/_120f/_120/g"}, "has sm_120\n"),
    ],
)
def test_other_images_stop_the_link_check(guarded, target, env, has):
    output = build(guarded, "--clean-first", "--target", target, env=env, check=False)
    assert "a.cu is planned for sm_120f, but" in output and has in output
    assert not (guarded / "build/libgeneral.so").exists()
    build(guarded, "--target", target, env=env, check=False)  # nor does a second try get past it
    build(guarded, "--target", target)  # but removing the cause is enough


def test_an_interrupted_build_is_followed_by_a_working_one(guarded):
    stalled = guarded / "stalled"
    command = ["cmake", "--build", guarded / "build", "--clean-first", "--target", "general"]
    env = {**os.environ, "STALL": str(stalled)}
    with subprocess.Popen(command, env=env, start_new_session=True) as process:
        while not stalled.exists() and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGTERM)
    assert process.returncode != 0
    build(guarded, "--target", "general")
    assert images(guarded / "build/libgeneral.so") == counted("sm_120f")


def test_the_linked_file_is_checked_and_other_libraries_are_ignored(tmp_path):
    project = cmake_project(
        tmp_path,
        INCLUDE,
        "project(demo LANGUAGES CUDA)",
        "add_library(foreign STATIC b.cu)",
        "set_target_properties(foreign PROPERTIES CUDA_ARCHITECTURES 75-real)",
        "add_executable(demo)",
        "if(PRUNE)",
        "  add_custom_command(TARGET demo POST_BUILD COMMAND objcopy -R .nv_fatbin demo)",
        "endif()",
        "archflags_target_sources(demo SOURCES main.cu)",
        "target_link_libraries(demo foreign)",
        files={**kernels("b"), "main.cu": "void* b_kernel(); int main() { return !b_kernel(); }"},
    )
    configure(project, "9.0a")
    build(project)
    assert images(project / "build/demo") == counted("sm_90a sm_75")
    configure(project, "9.0a", "-DPRUNE=ON")
    assert "lacks the images of main.cu.o (sm_90a)" in build(project, check=False)


def test_a_source_that_got_no_flags_stops_the_link_check(tmp_path):
    project = cmake_project(
        tmp_path,
        INCLUDE,
        "project(demo LANGUAGES CUDA)",
        "add_library(demo STATIC $<TARGET_PROPERTY:demo,HIDDEN>)",
        "set_property(TARGET demo PROPERTY HIDDEN b.cu)",
        "archflags_target_sources(demo SOURCES a.cu)",
        files=kernels("a", "b"),
    )
    configure(project, "9.0a")
    output = build(project, check=False)
    assert "b.cu.o has sm_" in output and "but got no flags from archflags" in output


def test_with_ccache_a_second_clean_build_compiles_nothing(tmp_path):
    ccache = need_tool("ccache")
    project = copy_example("cmake", tmp_path)
    env = {"CCACHE_DIR": tmp_path / "cache"}
    options = [f"-DCMAKE_{language}_COMPILER_LAUNCHER={ccache}" for language in ("CXX", "CUDA")]
    for _ in range(2):
        shutil.rmtree(project / "build", ignore_errors=True)
        configure(project, "12.0f", f"-Darchflags_DIR={ROOT / 'cmake'}", *options, env=env)
        run(ccache, "--zero-stats", env=env)
        build(project, env=env)
    stats = dict(line.split() for line in run(ccache, "--print-stats", env=env).stdout.splitlines())
    hits = int(stats["direct_cache_hit"]) + int(stats["preprocessed_cache_hit"])
    assert (hits, stats["cache_miss"]) == (4, "0")


@pytest.fixture(scope="module")
def misused(tmp_path_factory):
    lines = [
        INCLUDE,
        "project(demo LANGUAGES CUDA)",
        "add_library(demo a.cu)",
        "include(call.cmake)",
    ]
    return cmake_project(tmp_path_factory.mktemp("misuse"), *lines, files=kernels("a"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("archflags_target_sources(demo SOURCES a.cu REQUIRES wgmma REQUIRED)", "a.cu is required"),
        ("archflags_target_sources(demo SOURCES a.cu REQUIRES wgma)", "did you mean wgmma?"),
        ("archflags_target_sources(demo SOURCES a.cu REQUIRES)", "REQUIRES needs a value"),
        ("archflags_target_sources(demo a.cu)", "unexpected arguments: a.cu"),
        ("archflags_target_sources(nothing SOURCES a.cu)", "'nothing' is not a target"),
        ("archflags_add_kernel(demo OP f SOURCES a.cu)", "VARIANT needs a value"),
        ("archflags_add_kernel(demo OP f VARIANT v SOURCES a.cu)\n" * 2, "f:v is declared twice"),
        ('archflags_add_kernel(demo OP [["${x}\\]] VARIANT v SOURCES a.cu)', "'\"${x}\\\\' cannot"),
        ("archflags_get_images(x demo OP f VARIANT v)", "f:v has not been declared"),
        ("archflags_get_flags(GENCODE x REQUIRES tcgen05)", "nothing serves the source"),
    ],
)
def test_misuse_is_refused_when_configuring(misused, call, message):
    (misused / "call.cmake").write_text(call)
    assert message in configure(misused, "8.0", check=False)
