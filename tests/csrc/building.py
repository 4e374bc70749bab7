"""Build the library with plain CMake."""

import os
import sys

from tests.tools import ROOT, need_tool, run


def build(folder, nvcc, arch_list, *options):
    """Returns the library's path and the plan that CMake printed."""
    cmake = need_tool("cmake")
    plan = run(
        *(cmake, "-G", "Ninja", "-S", ROOT, "-B", folder, f"-DCMAKE_CUDA_COMPILER={nvcc}"),
        *(f"-DARCHFLAGS_ARCH_LIST={arch_list}", f"-DPython_EXECUTABLE={sys.executable}", *options),
    ).stdout
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or 1  # a CUTLASS compile takes 5 GiB
    run(cmake, "--build", folder, "--parallel", jobs)
    return folder / "libarchflags_nvfp4.so", plan
