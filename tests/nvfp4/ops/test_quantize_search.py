"""quantize(search=True): less error, in the same format, with the same bytes on every variant."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.quantize_cases import DTYPES, assert_same, wide
from tests.nvfp4.variants import gpu_variants

GRID = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)


def gaussian(rows, cols):
    return torch.randn(rows, cols, generator=torch.Generator().manual_seed(0)).bfloat16()


def block_errors(x, **options):
    values = nvfp4.dequantize(nvfp4.quantize(x, **options), torch.float32)
    return (values.double() - x.double()).view(-1, 16).square().sum(1)


def test_gaussian_weights_lose_a_quarter_of_their_squared_error():
    x = gaussian(256, 1024)
    assert block_errors(x, search=True).sum() <= 0.75 * block_errors(x).sum()


@pytest.mark.parametrize("x", [gaussian(256, 1024), wide(130, 464), wide(64, 64) * 1e30])
def test_no_block_is_worse(x):
    assert (block_errors(x, search=True) <= block_errors(x)).all()


def test_it_is_as_good_as_trying_every_scale():
    x = gaussian(16, 256)
    scales = torch.arange(1, 127, dtype=torch.uint8).view(torch.float8_e4m3fn).double()
    levels = scales[:, None] * GRID * nvfp4.quantize(x).global_scale.double()
    distances = (x.double().abs().view(-1, 1, 16, 1) - levels[:, None]).abs().amin(-1)
    least = distances.square().sum(-1).amin(-1)
    torch.testing.assert_close(block_errors(x, search=True), least, rtol=2**-11, atol=0)


@pytest.mark.parametrize("variant", gpu_variants("quantize"))
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options", [{}, {"rht": True, "layout": "linear"}, {"columnwise": True, "amax": 0.5}], ids=str
)
def test_every_variant_gives_the_references_bytes(variant, dtype, options):
    x = wide(48, 80, dtype)
    x[0, :16], x[1, -1], x[2, 0] = 0, torch.nan, -torch.inf
    actual = nvfp4.quantize(x.cuda(), search=True, variant=variant, **options)
    assert_same(actual, nvfp4.quantize(x, search=True, **options))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_blocks_with_nothing_to_gain_stay_as_they_are(device):
    x = torch.zeros(3, 16, device=device)
    x[1, 0], x[2] = torch.nan, 6
    for matrix in x, x[:0]:
        assert_same(nvfp4.quantize(matrix, search=True), nvfp4.quantize(matrix))
    op = torch.ops.archflags_nvfp4.quantize_searched.default
    torch.library.opcheck(op, (x[2:], None, "swizzled", False, None))


@pytest.mark.parametrize("options", [{"seed": 1}, {"block": (16, 16)}])
def test_modes_that_it_does_not_have_are_refused(options):
    with pytest.raises(ValueError, match="search=True needs"):
        nvfp4.quantize(wide(16, 16), search=True, **options)
