"""The `portable` kernels on inputs that show every rounding. test_library.py runs this file."""

import os

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.products import HALF_TYPES, OPS, Random, direct, from_bytes, product
from tests.nvfp4.quantize_cases import DTYPES, MODES, assert_same_bits, wide

RESULTS_VARIABLE = "ARCHFLAGS_TEST_HOPPER_RESULTS"


def mirrored(rows, cols, sign_bits):
    """Both halves of K hold the same values, but for these bits."""
    random = Random("cpu", seed=rows)
    data, scales = random.bytes(0, 256, rows, cols // 4), random.bytes(8, 0x70, rows, cols // 32)
    return from_bytes(torch.cat([data, data ^ sign_bits], 1), scales.repeat(1, 2), 2**-4)


def residues(variant):
    """Each exact product is zero, so an output is nothing but what the sums dropped."""
    for op in OPS:
        for index, m in enumerate((3, 20, 70)):
            dtype = HALF_TYPES[index % 2]
            a, b = mirrored(m, 800, 0x88), mirrored(40, 800, 0)
            a = a if op.endswith("gemm") else nvfp4.dequantize(a, dtype)
            out = product(op, a.to("cuda"), b.to("cuda"), variant=variant, dtype=dtype, call=direct)
            yield f"{op} of {m} rows", out.cpu()


def conversions(variant):
    for index, (mode, options) in enumerate(MODES.items()):
        dtype = DTYPES[index % 3]
        q = nvfp4.quantize(wide(144, 80, dtype).cuda(), variant=variant, **options)
        for part in "data", "scales", "global_scale":
            yield f"{mode} {part}", getattr(q, part).cpu()
        yield f"{mode} values", nvfp4.dequantize(q, dtype, variant=variant).cpu()


@pytest.mark.parametrize("variant", ["portable"])
@pytest.mark.parametrize("results", [residues, conversions])
def test_the_simulator_gives_hoppers_bits(results, variant):
    expected = torch.load(os.environ[RESULTS_VARIABLE])[results.__name__]
    actual = dict(results(variant))
    assert actual.keys() == expected.keys()
    for name, tensor in actual.items():
        assert_same_bits(tensor, expected[name], name)
