"""One list gives the same images by setup.py, CMake and the backend, under an awkward path."""

import sys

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
    write,
)
from tests.tools import run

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


# 100 KiB of shared memory is refused unless the attribute was set on this very copy of the kernel.
SHARED = """
#include <cub/device/device_reduce.cuh>
template <class T> __global__ void fill_kernel(T* p, T value) { p[threadIdx.x] = value; }
template <class T> __attribute__((noinline)) int sum(T value) {
  constexpr int kBytes = 100 << 10;
  static const cudaError_t once =
      cudaFuncSetAttribute(fill_kernel<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
  T* p;
  size_t room = 4096;
  if (once || cudaMallocManaged(&p, 8192)) return -int(once);
  fill_kernel<<<1, 32, kBytes>>>(p, value);
  cudaError_t error = cudaGetLastError();
  if (!error) error = wrapped::cub::DeviceReduce::Sum(p + 1024, room, p, p + 32, 32);
  if (!error) error = cudaDeviceSynchronize();
  return error ? -int(error) : p[32];
}
"""
SHARING = {
    "shared.cuh": "#define CUB_WRAPPED_NAMESPACE wrapped" + SHARED,
    **{
        f"{name}.cu": f'#include "shared.cuh"\nextern "C" int {name}() {{ return sum({n}); }}'
        for n, name in enumerate(["fp4", "hopper", "general"], 1)
    },
    "pyproject.toml": PYPROJECT,
    "setup.py": """
from setuptools import setup
from archflags import Source
from archflags.cpp_extension import BuildExtension, CUDAExtension
sources = [Source("fp4.cu", "fp4_cvt"), Source("hopper.cu", "wgmma"), Source("general.cu")]
setup(ext_modules=[CUDAExtension("tile", sources)], cmdclass={"build_ext": BuildExtension})
""",
}
SHARING_CMAKE = """
project(tile LANGUAGES CXX CUDA)
find_package(archflags 0.1 CONFIG REQUIRED)
add_library(tile SHARED)
archflags_target_sources(tile SOURCES fp4.cu REQUIRES fp4_cvt)
archflags_target_sources(tile SOURCES hopper.cu REQUIRES wgmma)
archflags_target_sources(tile SOURCES general.cu)
install(TARGETS tile DESTINATION tile)
"""
CALL = """
import ctypes, sys, torch
library = ctypes.CDLL(sys.argv[1])
print(library.fp4(), library.hopper(), library.general())
"""


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["setup.py", "CMake", "backend", "CMake with -rdc"])
def test_a_shared_template_beside_a_narrower_source_on_hopper(nvcc, installed, tmp_path, route):
    if pytest.importorskip("torch").cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs a GPU of compute capability 9.0")
    demo, arch_list = cmake_project(write(tmp_path, SHARING), SHARING_CMAKE), "9.0a;12.0f"
    if route == "setup.py":
        (demo / "pyproject.toml").unlink()
        build_extension(demo, arch_list, env=installed)
        library = next(demo.glob("tile*.so"))
    elif route == "backend":
        pip_wheel(demo, "-C", f"arch-list={arch_list}", env=installed)
        library = library_in_wheel(demo / "dist")
    else:
        options = [f"-DCMAKE_CUDA_SEPARABLE_COMPILATION={'-rdc' in route}"]
        configure(demo, arch_list, f"-DCMAKE_PREFIX_PATH={installed['PYTHONPATH']}", *options)
        build(demo)
        library = demo / "build/libtile.so"
    fp4, *others = map(int, run(sys.executable, "-c", CALL, library).stdout.split()[-3:])
    assert others == [64, 96]
    # cudaErrorInvalidDeviceFunction and cudaErrorNoKernelImageForDevice
    assert fp4 == (-98 if "-rdc" in route else -209)
