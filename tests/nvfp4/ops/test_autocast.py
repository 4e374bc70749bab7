"""The matmuls among layers that autocast."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.products import HALF_TYPES, Random

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
layers = pytest.mark.parametrize("name", ["linear", "grouped_linear", "Linear", "quantize_input"])


def operands(device, dtype=torch.bfloat16):
    random = Random(device, guards=False)
    return random.dense(5, 64, dtype=dtype), random.nvfp4(64, 64), random.dense(64, dtype=dtype)


def layer(name, w, bias):
    if name == "linear":
        return lambda x: nvfp4.linear(x, w, bias)
    if name == "grouped_linear":
        sizes = torch.tensor([5], device=w.device)
        return lambda x: nvfp4.grouped_linear(x, [w], sizes, bias[None])
    return nvfp4.Linear(w, bias, quantize_input=name == "quantize_input")


@devices
@layers
@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_autocast_lowers_fp32_and_nothing_else(device, name, dtype):
    x, w, bias = operands(device, dtype)
    expected, with_fp32_bias = layer(name, w, bias)(x), layer(name, w, bias.float())
    with torch.autocast(device, dtype):
        torch.testing.assert_close(with_fp32_bias(x.float()), expected, rtol=0, atol=0)
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(with_fp32_bias(x), expected, rtol=0, atol=0)
