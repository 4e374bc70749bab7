"""A tile that needs more shared memory than its GPU has stops the build."""

import sys

from tests.tools import ROOT, need_tool, run

PROJECT = """
cmake_minimum_required(VERSION 3.24)
include("${ROOT}/cmake/ArchFlags.cmake")
project(tiles LANGUAGES CXX CUDA)
foreach(target 100f 120f)
  add_library(for_${target} STATIC)
  target_compile_features(for_${target} PRIVATE cuda_std_17)
  target_include_directories(for_${target} PRIVATE "${ROOT}/csrc" "${ROOT}/csrc/include")
  archflags_add_kernel(for_${target} OP gemm VARIANT large SOURCES tile.cu ARCHS ${target})
endforeach()
"""

SOURCE = """
#include "sm12x/math.cuh"
namespace ARCHFLAGS_NAMESPACE {
using SizedForSm100 = Pipeline<BlockScaledMath<Tile<128, 256, 256, 2, 4, 1, 4>>>;
static_assert(SizedForSm100::kSharedBytes > 101376);
const int entry = 0;
}
ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
"""


def test_a_tile_sized_for_sm100_does_not_compile_for_sm12x(nvcc, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "tile.cu").write_text(SOURCE)
    cmake, build = need_tool("cmake"), tmp_path / "build"
    run(
        *(cmake, "-G", "Ninja", "-S", tmp_path, "-B", build, f"-DROOT={ROOT}"),
        *(f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DPython_EXECUTABLE={sys.executable}"),
        "-DARCHFLAGS_ARCH_LIST=10.0f;12.0f",
    )
    run(cmake, "--build", build, "--target", "for_100f")
    result = run(cmake, "--build", build, "--target", "for_120f", check=False)
    assert result.returncode != 0
    assert "this tile needs more shared memory than a GPU that it is built for" in result.stdout
