"""Where the e2m1 conversions exist, the shipped wrappers and their emulation are one program."""

import re

from tests import tools

SHIPPED = tools.ROOT / "csrc" / "fp4_cvt" / "cvt_e2m1.cuh"
EMULATED = tools.ROOT / "tests/csrc/emulation/include/fp4_cvt/cvt_e2m1.cuh"
KERNEL = """
__global__ void probe(const float* a, const float* b, uint8_t* bytes, uint32_t* pair) {
  *pair = probed::cvt_f16x2_e2m1x2(bytes[0]);
  bytes[1] = probed::cvt_e2m1x2_f32(*a, *b);
}
"""


def instructions(header, nvcc, folder):
    source, cubin = folder / "probe.cu", folder / "probe.cubin"
    source.write_text(header.replace("__noinline__", "__forceinline__") + KERNEL)
    include = tools.ROOT / "archflags" / "include"
    flags = "-arch=sm_120a", "-cubin", "-DARCHFLAGS_NAMESPACE=probed", f"-I{include}"
    tools.run(nvcc, *flags, source, "-o", cubin)
    return re.findall(r"/\*[0-9a-f]{4}\*/\s+(.*?);", tools.cuobjdump("-sass", cubin))


def test_the_wrappers_compile_to_the_sass_of_cuda_fp4_h(nvcc, tmp_path):
    shipped = SHIPPED.read_text()
    expected = instructions(EMULATED.read_text(), nvcc, tmp_path)
    assert len([line for line in expected if "F2FP" in line and "E2M1" in line]) == 2
    assert instructions(shipped, nvcc, tmp_path) == expected
    swapped_nibbles = shipped.replace("d, %1, %2;", "d, %2, %1;")
    assert instructions(swapped_nibbles, nvcc, tmp_path) != expected
