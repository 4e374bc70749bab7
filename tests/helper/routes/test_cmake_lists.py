"""Where CMake takes the list from, and life beside find_package(Torch)."""

from pathlib import Path

import pytest

from archflags import _machine
from tests.helper.builds import (
    INCLUDE,
    build,
    cmake_project,
    configure,
    counted,
    images,
    kernels,
    write,
)

pytestmark = pytest.mark.usefixtures("nvcc")

PROJECT = "project(demo LANGUAGES CXX CUDA)"
REPORT = 'archflags_get_flags(IMAGES images)\nmessage(STATUS "images=${images}.")'
COMMON = "sm_75;sm_80;sm_86;sm_89;sm_90;sm_100;sm_120;compute_120"


def chosen(*arguments, **options):
    return configure(*arguments, **options).partition("images=")[2].partition(".")[0]


@pytest.mark.parametrize("lines", [(INCLUDE, PROJECT), (PROJECT, INCLUDE)], ids=["before", "after"])
def test_precedence_through_one_build_folder(tmp_path, lines):
    project = cmake_project(tmp_path, *lines, REPORT)
    # The default that project() may have cached is not the user's choice, now or later.
    assert chosen(project) == COMMON
    assert chosen(project) == COMMON
    assert chosen(project, env={"CUDAARCHS": "89"}) == "sm_89;compute_89"
    same_as_default = "-DCMAKE_CUDA_ARCHITECTURES=75"
    assert chosen(project, None, same_as_default, env={"CUDAARCHS": "89"}) == "sm_75;compute_75"
    assert chosen(project, "9.0a, 12.0f\r\n") == "sm_90a;sm_120f"
    assert chosen(project) == "sm_75;compute_75"
    assert chosen(project, "9.0a", "-DTORCH_CUDA_ARCH_LIST=8.6;8.7") == "sm_86;sm_87"
    assert chosen(project, "9.0a", "-DARCHFLAGS_ARCH_LIST=8.0") == "sm_80"


def test_a_family_target_in_cmakes_own_variable(tmp_path):
    project = cmake_project(tmp_path, INCLUDE, PROJECT, REPORT)
    assert chosen(project, None, "-DCMAKE_CUDA_ARCHITECTURES=100f-real") == "sm_100f"


def test_flags_alone_need_no_cuda_language(tmp_path):
    project = cmake_project(
        tmp_path,
        "project(demo LANGUAGES NONE)",
        INCLUDE,
        'archflags_get_flags(GENCODE flags ARCHITECTURES value ARCHS "9.0a;12.0f")',
        "archflags_get_flags(IMAGES none REQUIRES tcgen05 OPTIONAL)",
        'message(STATUS "${flags} | ${value} | ${none}.")',
    )
    assert (
        "-gencode=arch=compute_90a,code=sm_90a;-gencode=arch=compute_120f,code=sm_120f"
        " | 90a-real;120f-real | ."
    ) in configure(project, "8.0;9.0;12.1")
    output = configure(project, '8.0;"${oops}\\', check=False)
    assert "'${oops}\\' is not an architecture" in output and "Traceback" not in output


@pytest.fixture(scope="module")
def torch_prefix(tmp_path_factory):
    """A CUDA build of torch, or a package that runs the CUDA part of a CPU build's CMake files."""
    torch = pytest.importorskip("torch")
    prefix = Path(torch.utils.cmake_prefix_path)
    if torch.version.cuda:
        return prefix
    public = (prefix / "Caffe2/public").as_posix()
    packages = {
        "Torch/TorchConfig.cmake": "find_package(Caffe2 REQUIRED)",
        "Caffe2/Caffe2Config.cmake": f"""
            include("{public}/utils.cmake")
            include("{public}/cuda.cmake")""",
    }
    return write(tmp_path_factory.mktemp("torch"), packages)


TORCH = "find_package(Torch REQUIRED)"
TARGETS = """
add_library(ours STATIC a.cu)
archflags_target_sources(ours SOURCES b.cu REQUIRES fp4_cvt)
add_library(plain STATIC a.cu)
"""


@pytest.mark.parametrize(
    ("lines", "arch_list"),
    [
        ((PROJECT, TORCH, INCLUDE, TARGETS), "9.0;12.0"),
        # torch's own parser refuses the comma.
        ((INCLUDE, PROJECT, TORCH, TARGETS), "9.0,12.0"),
        ((PROJECT, INCLUDE, TARGETS, TORCH), "9.0,12.0"),
    ],
    ids=["torch first", "torch between", "torch last"],
)
def test_none_of_torchs_flags_are_left(tmp_path, nvcc, torch_prefix, lines, arch_list):
    project = cmake_project(tmp_path, *lines, files=kernels("a", "b"))
    # torch's FindCUDA cannot see through an nvcc that is a wrapper script.
    root = f"-DCUDA_TOOLKIT_ROOT_DIR={Path(_machine.toolkit_bin(nvcc)).parent}"
    output = configure(project, arch_list, f"-DCMAKE_PREFIX_PATH={torch_prefix}", root)
    assert "Added CUDA NVCC flags for: -gencode" in output
    build(project)
    assert images(project / "build/libours.a") == counted("sm_90 sm_120 sm_120f")
    assert images(project / "build/libplain.a") == counted("sm_90 sm_120")
