"""One list gives the same images by setup.py, CMake and the backend, under an awkward path."""

import pytest

from tests.helper.builds import (
    build,
    build_extension,
    cmake_project,
    configure,
    copy_example,
    counted,
    images,
    library_in_wheel,
    pip_wheel,
)

# Fitting goes entry by entry: merged, this would read "compute_120;12.0f" and raise the PTX too.
LIST = "9.0, 12.0+PTX 12.0f"
EXPECTED = counted("sm_90a  sm_90 sm_120f compute_120  sm_120f")

# The declarations of examples/setup_py/setup.py.
CMAKE = """
project(tile LANGUAGES CXX CUDA)
find_package(archflags 0.1 CONFIG REQUIRED)
add_library(tile SHARED)
archflags_add_kernel(tile OP matmul VARIANT sm90 SOURCES csrc/matmul_sm90.cu REQUIRES wgmma)
archflags_add_kernel(tile OP matmul VARIANT portable SOURCES csrc/matmul_portable.cu)
archflags_target_sources(tile SOURCES csrc/fp4.cu REQUIRES fp4_cvt DEFINE HAVE_FP4)
install(TARGETS tile DESTINATION tile)
"""
PYPROJECT = """
[build-system]
requires = ["archflags[backend]"]
build-backend = "archflags.backend"
[project]
name = "tile"
version = "1"
"""


@pytest.fixture
def example(nvcc, tmp_path):
    return copy_example("setup_py", tmp_path)


def test_setup_py(example, installed):
    pytest.importorskip("torch")
    build_extension(example, LIST, env=installed)
    assert images(next(example.glob("tile/_C*.so"))) == EXPECTED


def test_cmake(example, installed):
    cmake_project(example, CMAKE)
    configure(example, LIST, f"-DCMAKE_PREFIX_PATH={installed['PYTHONPATH']}")
    build(example)
    assert images(example / "build/libtile.so") == EXPECTED


def test_backend(example, installed):
    cmake_project(example, CMAKE, files={"pyproject.toml": PYPROJECT})
    pip_wheel(example, "-C", f"arch-list={LIST}", env={**installed, "TORCH_CUDA_ARCH_LIST": "7.5"})
    assert images(library_in_wheel(example / "dist")) == EXPECTED
