"""Quantizing with a stored scale: every variant gives the reference's bytes."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._abi import library as loader
from archflags_nvfp4._ops.quantize_ops import quantize_scaled
from tests.nvfp4.quantize_cases import assert_same, wide
from tests.nvfp4.variants import backends, gpu_variants


def scaled(x, scale, is_divisor, layout="swizzled", variant=None):
    scale = torch.tensor(scale, device=x.device)
    return nvfp4.QuantizedTensor(*quantize_scaled(x, scale, is_divisor, layout, variant), layout)


@pytest.mark.parametrize("variant", gpu_variants("quantize"))
@pytest.mark.parametrize("scale, is_divisor", [(7 / 3583, False), (3583 / 7, True)])
@pytest.mark.parametrize("layout, offset", [("swizzled", 0), ("linear", 1)])
def test_the_kernels_give_the_references_bytes(variant, scale, is_divisor, layout, offset):
    """Rows that are not aligned take another kernel."""
    x, columns = wide(130, 96), slice(offset, offset + 80)
    actual = scaled(x.cuda()[:, columns], scale, is_divisor, layout, variant)
    assert_same(actual, scaled(x[:, columns], scale, is_divisor, layout))


@pytest.mark.parametrize("device, variant", backends("quantize"))
@pytest.mark.parametrize("scale", [0.0, -1.0, 1e-40, torch.inf, torch.nan])
def test_a_useless_scale_makes_every_value_nan(device, variant, scale):
    assert scaled(wide(4, 32).to(device), scale, False, variant=variant).global_scale.isnan()


@pytest.mark.gpu
def test_a_library_of_the_first_release_warns_and_takes_an_amax(monkeypatch):
    monkeypatch.setattr(loader, "version", lambda: 1)
    x = wide(4, 32).cuda()
    with pytest.warns(UserWarning, match="rebuild the library"):
        actual = scaled(x, 512.0, True)
    assert_same(actual, nvfp4.quantize(x, 2688 / 512))
