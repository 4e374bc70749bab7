"""`jit_target`, against the rules, real NVRTC and CuPy on a GPU."""

import ctypes
import re
import sys
from pathlib import Path

import pytest

import archflags
from archflags import ArchError, NotServedError, assume_gpu, jit_target
from archflags._rules.facts import FEATURES
from archflags._rules.gpus import known_gpus
from tests.tools import ROOT


@pytest.mark.parametrize(
    ("gpu", "toolkit", "needs", "target"),
    [
        ("8.9", "13.0", {}, "sm_89"),
        ((9, 0), (13, 0), {}, "sm_90a"),
        ("12.1", "12.8", {}, "sm_120"),
        ("10.7", "13.0", {"requires": "tcgen05"}, "sm_103f"),
        ("11.0", "12.9", {}, "sm_101a"),
        ("13.0", "13.0", {"requires": "tma"}, "compute_121"),
        ("12.1", "13.0", {"archs": "12.0a 12.0f 12.1a"}, "sm_120f"),
        ("8.6", "13.0", {"archs": "8.0+PTX"}, "sm_80"),
        ("12.1", "13.0", {"archs": "9.0a 8.0+PTX"}, "compute_80"),
    ],
)
def test_the_target(gpu, toolkit, needs, target):
    assert jit_target(gpu=gpu, toolkit=toolkit, **needs) == target


@pytest.mark.parametrize(
    ("gpu", "toolkit", "needs", "message"),
    [
        ("12.1", "12.8", {"requires": "fp4_cvt"}, "with fp4_cvt that loads on 12.1; CUDA 12.9 has"),
        ("12.0", "13.0", {"requires": "wgmma"}, "nor has any other"),
        ("10.0", "13.0", {"archs": "10.3a"}, "no target among 10.3a"),
        ("V100", "13.0", {}, "CUDA 12.6 has one"),
    ],
)
def test_no_target(gpu, toolkit, needs, message):
    with pytest.raises(NotServedError, match=message):
        jit_target(gpu=gpu, toolkit=toolkit, **needs)


def test_the_visible_gpus_must_be_alike():
    with assume_gpu("H100", "H200"):
        assert jit_target(toolkit="13.0") == "sm_90a"
    with assume_gpu("H100", "A100"):
        assert jit_target(gpu="cuda:1", toolkit="13.0") == "sm_80"
        with pytest.raises(ArchError, match=r"differ: 8\.0, 9\.0"):
            jit_target(toolkit="13.0")
    with assume_gpu(None), pytest.raises(ArchError, match="found none"):
        jit_target(toolkit="13.0")


@pytest.fixture(scope="module")
def nvrtc():
    """The library of NVIDIA's wheel. It finds its builtins only if they are loaded."""
    for folder in sys.path:
        if paths := sorted(Path(folder).glob("nvidia/*/lib/libnvrtc.so.*")):
            ctypes.CDLL(str(next(paths[0].parent.glob("libnvrtc-builtins.so.*"))))
            return ctypes.CDLL(str(paths[0]))
    pytest.skip("nvidia-cuda-nvrtc is not installed")


def compiles(nvrtc, target, instruction):
    registers = ".reg .b32 r; .reg .b64 d; .reg .f32 f; .reg .b16 h; .reg .b8 b; .reg .pred p;"
    source = f'__global__ void k() {{ asm volatile("{{ {registers} {instruction} }}"); }}'
    program = ctypes.c_void_p()
    assert (
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"k", 0, None, None) == 0
    )
    status = nvrtc.nvrtcCompileProgram(
        program, 1, (ctypes.c_char_p * 1)(f"-arch={target}".encode())
    )
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return status == 0


@pytest.mark.parametrize("gpu", [gpu for gpu in known_gpus() if gpu >= 75])
def test_real_nvrtc_assembles_a_feature_just_where_there_is_a_target(nvrtc, gpu):
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    where = {"gpu": gpu, "toolkit": (major.value, minor.value)}
    best = jit_target(**where)
    assert compiles(nvrtc, best, "")
    for name in ("fp8_mma", "wgmma", "tcgen05", "nvfp4_mma_sync"):
        try:
            target, served = jit_target(name, **where), True
        except NotServedError:
            target, served = best, False
        assert any(compiles(nvrtc, target, probe) for probe in FEATURES[name].probes) == served


# D = A @ B over 16 columns of ones, so every accumulator holds 16.
WGMMA = r"""
extern "C" __global__ void ones(float* out) {
  __shared__ __align__(128) unsigned short tile[2048];
  for (int i = threadIdx.x; i < 2048; i += 128) tile[i] = 0x3c00;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  unsigned long long strides = 8ull << 16 | 16ull << 32;
  unsigned long long matrix = (__cvta_generic_to_shared(tile) & 0x3ffff) >> 4 | strides;
  float* d = out + 4 * threadIdx.x;
  asm volatile(
      "wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
      "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix) : "memory");
}
"""


@pytest.mark.gpu
def test_the_manuals_cupy_example_runs_wgmma(tmp_path):
    cupy = pytest.importorskip("cupy")
    if not (support := archflags.supports("wgmma")):
        pytest.skip(support.reason)
    page = (ROOT / "docs/declarations.md").read_text(encoding="utf-8")
    names = {"archflags": archflags, "source": WGMMA, "cubin": tmp_path / "kernel.cubin"}
    exec(re.search(r"```python\n(import cupy.*?)```", page, re.S)[1], names)
    out = cupy.zeros(512, cupy.float32)
    names["module"].get_function("ones")((1,), (128,), (out,))
    assert out.get().tolist() == [16] * 512
    with pytest.raises(cupy.cuda.compiler.CompileException, match="wgmma"):
        cupy.RawKernel(WGMMA, "ones").compile()  # CuPy's own target lacks the suffix
