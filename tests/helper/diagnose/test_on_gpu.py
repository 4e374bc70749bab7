"""Our answers against the driver's, on whatever GPU is here."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import archflags
from archflags import _machine
from archflags._rules.target import Image
from tests.helper.binary.oracle import gencode
from tests.tools import need_tool, run

pytestmark = pytest.mark.gpu

# Prints the target of the image that ran, or the runtime's error.
PROBE = r"""
#include <cstdio>
__global__ void probe(int* out) {
#ifdef __CUDA_ARCH__
  out[0] = __CUDA_ARCH__ / 10;
#if defined(__CUDA_ARCH_SPECIFIC__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  out[1] = 'a';
#elif defined(__CUDA_ARCH_FAMILY_SPECIFIC__)
  out[1] = 'f';
#else
  out[1] = ' ';
#endif
#endif
}
int main() {
  int *device, host[2];
  cudaError_t error = cudaMalloc(&device, sizeof host);
  if (!error) {
    probe<<<1, 1>>>(device);
    error = cudaGetLastError();
  }
  if (!error) error = cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost);
  error ? std::puts(cudaGetErrorName(error)) : std::printf("%d%c\n", host[0], host[1]);
}
"""
BUILDS = [
    *("sm_90", "sm_90a", "compute_90", "compute_90a", "compute_75", "sm_80", "sm_89", "sm_100f"),
    *("sm_120a", "compute_100", "compute_120f", "sm_80 compute_80", "compute_80 compute_89"),
    *("sm_90 sm_90a", "sm_90 compute_90a", "compute_90 compute_90a", "sm_86 sm_120 compute_120"),
    *("rdc sm_90a", "rdc sm_80", "rdc sm_80 compute_80"),
]


@pytest.fixture(scope="module")
def driver_answers(nvcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    (folder / "probe.cu").write_text(PROBE)
    toolkit = _machine.read_toolkit(nvcc)

    def build_and_run(build):
        images, program = build.removeprefix("rdc "), folder / build.replace(" ", "-")
        if any(Image.from_name(name).target not in toolkit.targets for name in images.split()):
            return None
        # Without a device link, nvcc adds no translation unit of its own.
        link = "-rdc=true" if build.startswith("rdc") else "--no-device-link"
        run(nvcc, link, *gencode(images), folder / "probe.cu", "-o", program)
        return program, run(program).stdout.strip()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(BUILDS, pool.map(build_and_run, BUILDS), strict=True))


def test_predictions_equal_the_drivers_answers(cli, driver_answers):
    gpu = _machine.visible_gpus()[0]
    ours, theirs = {}, {}
    for build, built in driver_answers.items():
        if built:
            program, theirs[build] = built
            result = cli("inspect", program, "--gpu", gpu, "--strict", "--json")
            image = result.json["gpus"][0]["groups"][0]["image"]
            assert result.status == (image is None)
            # The driver tries to link relocatable code again by JIT, and so fails in another way.
            error = "SymbolNotFound" if build.startswith("rdc") else "NoKernelImageForDevice"
            ours[build] = image.split("_")[1] if image else f"cudaError{error}"
    print(*(f"{build}: predicted {ours[build]}, got {theirs[build]}" for build in ours), sep="\n")
    assert len(ours) >= 10
    assert ours == theirs


def test_native_doctor_and_guards_find_the_gpu(cli):
    query = ["--query-gpu=name,compute_cap", "--format=csv,noheader"]
    listed = run(need_tool("nvidia-smi"), *query).stdout.splitlines()
    gpus = cli("doctor", "--json").json["gpus"]
    assert gpus
    assert all(f"{gpu['name']}, {gpu['gpu']}" in listed for gpu in gpus)
    capability = gpus[0]["gpu"]
    native = capability + ("a" if float(capability) >= 9 else "")
    assert native in str(archflags.resolve("native")).split(";")
    assert bool(archflags.supports("fp8", "cuda:0")) == (float(capability) >= 8.9)
