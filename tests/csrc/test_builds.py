"""Fresh builds for other lists, toolkits and CPUs. Each takes minutes.

To share equal compiles, set CMAKE_CUDA_COMPILER_LAUNCHER=ccache, CCACHE_DEPEND=1,
CCACHE_NOHASHDIR=1, and CCACHE_BASEDIR to pytest's --basetemp.
"""

import re
import sys
from pathlib import Path

import pytest

from scripts import toolkits
from tests.csrc import inspection
from tests.csrc.building import build
from tests.tools import need_tool, run

pytestmark = pytest.mark.slow

VARIANTS = "sm90", "sm100", "sm12x", "fp4_cvt"

# A toolkit (None is the machine's own), a list, and the images of VARIANTS by the rules of fitting.
BUILDS = [
    (None, "8.0+PTX", ("", "", "", "")),
    (None, "10.0a", ("", "sm_100f", "", "sm_100a")),
    (None, "10.3a", ("", "sm_100f", "", "sm_103a")),
    (None, "11.0f", ("", "sm_110f", "", "sm_110f")),
    (None, "12.0", ("", "", "sm_120f", "sm_120f")),
    (None, "12.1a", ("", "", "sm_121a", "sm_121a")),
    ("newest", "10.7a", ("", "sm_100f", "", "sm_107a")),
    ("12.8", "9.0a;10.0a;12.0a", ("sm_90a", "sm_100a", "sm_120a", "sm_100a sm_120a")),
    ("12.9", "9.0a;10.0f;12.0f", ("sm_90a", "sm_100f", "sm_120f", "sm_100f sm_120f")),
]


def release(nvcc):
    return re.search(r"release (\d+\.\d+)", run(nvcc, "--version").stdout)[1]


def check(library, arch_list, expected):
    images = {}
    for row, built in library.rows.items():
        images.setdefault(row.partition(":")[2], set()).add(" ".join(built))
    assert [images.get(variant, {""}) for variant in VARIANTS] == [{text} for text in expected]
    as_typed = re.sub(r"(\w+)\+PTX", r"\1 compute_\1", arch_list.replace(".", ""))
    assert images["portable"] == {"sm_" + as_typed.replace(";", " sm_")}
    for one in inspection.CHECKS:
        one(library)


@pytest.mark.parametrize(
    ("toolkit", "arch_list", "expected"), BUILDS, ids=[f"{b[0] or 'own'}-{b[1]}" for b in BUILDS]
)
def test_build(tmp_path, toolkit, arch_list, expected):
    nvcc = toolkits.nvcc(toolkit) if toolkit else need_tool("nvcc")
    library = inspection.Library(build(tmp_path, nvcc, arch_list)[0])
    assert library.table()["cuda"] == release(nvcc)
    check(library, arch_list, expected)


def test_build_for_arm(tmp_path, nvcc):
    """For GH200, Thor and DGX Spark. It cannot load here, so the plan stands in for its table."""
    compiler, runtime = need_tool("aarch64-linux-gnu-g++"), tmp_path / "runtime"
    run(
        *(sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"),
        *("--platform=manylinux2014_aarch64", "--target", runtime),
        f"nvidia-cuda-runtime=={release(nvcc)}.*",
    )
    libraries = next(runtime.rglob("libcudart_static.a")).parent
    # nvcc looks for an Arm toolkit beside itself, and so no longer finds its own headers.
    top = re.search(r"#\$ TOP=(.*)", run(nvcc, "--dryrun", "-E", "x.cu").stdout)[1]
    headers = Path(top).resolve() / "include"
    arch_list = "9.0a;11.0f;12.1a"
    path, plan = build(
        *(tmp_path, nvcc, arch_list),
        *("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"),
        *(f"-DCMAKE_CXX_COMPILER={compiler}", f"-DCMAKE_CUDA_HOST_COMPILER={compiler}"),
        f"-DCMAKE_CXX_FLAGS=-I{headers}",
        f"-DCMAKE_CUDA_FLAGS=-I{headers} -I{headers / 'cccl'} -L{libraries}",
    )
    assert "AArch64" in run(need_tool("readelf"), "-h", path).stdout
    library = inspection.Library(path)
    rows = re.findall(r"^  (\w+:\w+) +((?:sm_\w+ ?)+)", plan, re.MULTILINE)
    library.rows = {row: images.split() for row, images in rows}
    check(library, arch_list, ("sm_90a", "sm_110f", "sm_121a", "sm_110f sm_121a"))
