"""The last step of a product of NVFP4 operands: one multiply-add in fp32, and one rounding."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4 import products
from tests.nvfp4.products import HALF_TYPES, Random, gpu_cases, product


@pytest.mark.parametrize("op, device, variant", gpu_cases("gemm"))
@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
def test_every_bias_value_comes_through(op, device, variant, dtype):
    """Each of the 65,536 bit patterns, added to a product of zero."""
    bias = torch.arange(-(2**15), 2**15, device=device).to(torch.int16).view(dtype)
    a, b = (nvfp4.quantize(torch.zeros(rows, 32)).to(device) for rows in (1, len(bias)))
    out = product(op, a, b, bias=bias, dtype=dtype, variant=variant)
    torch.testing.assert_close(out[0].cpu(), bias.cpu(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("op, device, variant", gpu_cases("gemm", "grouped_gemm"))
@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
def test_outputs_round_as_torch_does(op, device, variant, dtype):
    """Sums that fp32 holds exactly, with ties, scaled from the subnormals up to overflow."""
    random = Random(device)
    for power in -140, -26, -20, 0, 7, 11, 122:
        a, b = (
            products.from_bytes(
                random.bytes(0, 256, 32, 32), random.bytes(0x38, 0x40, 32, 4), 2.0**e
            )
            for e in (power // 2, power - power // 2)
        )
        expected = (products.exact(a) @ products.exact(b).T).float().to(dtype)
        assert torch.equal(product(op, a, b, dtype=dtype, variant=variant), expected), power
