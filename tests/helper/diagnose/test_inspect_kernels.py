"""`inspect --kernels` on a real program with native, JIT, missing and stub kernels."""

import pytest

from archflags import _machine
from archflags._binary import _payload, demangle, short_name
from archflags._cli import _inspect_text
from tests.helper.binary.oracle import gencode
from tests.tools import run

# For each source: the oldest GPU for which its kernel has a body, and its images.
SOURCES = {
    "general": (0, "sm_80 sm_90 sm_120"),
    "marlin": (0, "sm_80 compute_80"),
    "fp4_gemm": (0, "sm_120f"),
    "guarded": (1200, "sm_90 sm_120"),
    "guarded_ptx": (900, "compute_80"),
}
SOURCE = """
#include <cstdio>
namespace ops {
template <class T> __global__ void NAME(T* out) {
#if __CUDA_ARCH__ >= FLOOR
  *out = 1;
#endif
}
}
// Prints what the driver makes of the kernel.
static const int printed = [] {
  int* out;
  cudaFuncAttributes found;
  if (cudaMallocManaged(&out, sizeof *out)) return 0;
  *out = 0;
  cudaError_t error = cudaFuncGetAttributes(&found, ops::NAME<int>);
  if (!error) ops::NAME<<<1, 1>>>(out);
  cudaDeviceSynchronize();
  cudaGetLastError();
  return std::printf("NAME %s\\n", error == cudaErrorNoKernelImageForDevice ? "missing"
                                  : error ? cudaGetErrorName(error)
                                  : !*out ? "stub" : "runs");
}();
"""


@pytest.fixture(scope="module")
def program(nvcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    for name, (floor, images) in SOURCES.items():
        (folder / f"{name}.cu").write_text(
            SOURCE.replace("NAME", name).replace("FLOOR", str(floor))
        )
        run(nvcc, "-c", *gencode(images), f"{name}.cu", cwd=folder)
    (folder / "main.cpp").write_text("int main() {}")
    objects = [f"{name}.o" for name in SOURCES]
    run(nvcc, "--no-device-link", "main.cpp", *objects, "-o", "program", cwd=folder)
    return folder / "program"


def kernels(cli, path, gpu, *options):
    [verdict] = cli("inspect", path, "--gpu", gpu, "--kernels", "--json", *options).json["gpus"]
    return {
        state: value
        if isinstance(value, int)
        else sorted(short_name(n)[5:] for n in demangle(value))
        for state, value in verdict["kernels"].items()
    }


@pytest.mark.parametrize(
    ("gpu", "native", "jit", "stubs", "missing"),
    [
        ("7.5", 0, 0, [], sorted(SOURCES)),
        ("8.6", 2, 0, ["guarded_ptx"], ["fp4_gemm", "guarded"]),
        ("9.0", 1, 1, ["guarded", "guarded_ptx"], ["fp4_gemm"]),
        ("12.1", 3, 1, ["guarded_ptx"], []),
    ],
)
def test_what_each_gpu_gets(cli, program, gpu, native, jit, stubs, missing):
    expected = {"native": native, "jit": jit, "stubs": stubs, "missing": missing}
    assert kernels(cli, program, gpu) == expected


def test_match_takes_either_spelling(cli, program):
    only = {"native": 0, "jit": 0, "stubs": [], "missing": ["fp4_gemm"]}
    for text in (" FP4 ", "ops::fp4_gemm<int>", "8fp4_gemmIi"):
        assert kernels(cli, program, "9.0", "--match", text) == only
    assert "0 native, 0 jit" in cli("inspect", program, "--gpu", "9.0", "--match", "(.*").out


def test_the_table(cli, program, monkeypatch):
    out = cli("inspect", program, "--gpu", "9.0", "--kernels").out
    assert [" ".join(line.split()) for line in out.splitlines()[-6:]] == [
        "kernels: 1 native, 1 jit, 2 stub, 1 missing",
        "missing 1 ops::fp4_gemm built for 12.0f",
        "stub 1 ops::guarded in sm_90, it only exits",
        "stub 1 ops::guarded_ptx in compute_80, it only exits",
        "jit 1 ops::marlin compute_80",
        "native 1 ops::general sm_90",
    ]
    monkeypatch.setattr(_inspect_text, "_KERNEL_ROWS", 2)
    assert "3  and 3 more" in cli("inspect", program, "--gpu", "7.5", "--kernels").out


def test_what_cannot_be_unpacked_is_said(cli, program, monkeypatch):
    monkeypatch.setattr(_payload, "_unpacker", lambda _: None)
    result = cli("inspect", program, "--gpu", "9.0", "--kernels")
    assert "compute_80 of program was not checked: it is packed with zstd" in result.err


@pytest.mark.gpu
def test_predictions_equal_the_drivers_answers(cli, program):
    def answers(**variables):
        lines = run(program, env={"CUDA_CACHE_DISABLE": 1, **variables}).stdout.splitlines()
        return dict(line.split() for line in lines)

    usual, without_jit = answers(), answers(CUDA_DISABLE_PTX_JIT=1)
    running = [name for name, answer in usual.items() if answer == "runs"]
    assert kernels(cli, program, _machine.visible_gpus()[0]) == {
        "native": sum(without_jit[name] == "runs" for name in running),
        "jit": sum(without_jit[name] != "runs" for name in running),
        "stubs": sorted(name for name, answer in usual.items() if answer == "stub"),
        "missing": sorted(name for name, answer in usual.items() if answer == "missing"),
    }
    assert set(usual) == set(SOURCES)
