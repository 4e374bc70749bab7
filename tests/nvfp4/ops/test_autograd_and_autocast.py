"""The matmuls among layers that autocast, and among layers that want gradients."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._ops import gradient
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


def assert_refuses_backward(out):
    with pytest.raises(RuntimeError, match="has no gradient; detach its inputs"):
        out.sum().backward()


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


@devices
@layers
def test_a_residual_connection_cannot_hide_the_missing_gradient(device, name):
    x, w, bias = operands(device)
    function = layer(name, w, bias)
    expected = function(x)
    assert not expected.requires_grad
    out = function(x.requires_grad_())
    assert torch.equal(out, expected)
    assert_refuses_backward(out.relu_() + x)
    with torch.no_grad():
        assert not function(x).requires_grad
    x.grad = None
    (function(x.detach()) + x).sum().backward()
    assert torch.equal(x.grad, torch.ones_like(x))


@devices
def test_a_bias_gets_no_gradient_either(device):
    x, w, bias = operands(device)
    bias.requires_grad_()
    assert_refuses_backward(nvfp4.gemm(nvfp4.quantize(x), w, bias))
    assert_refuses_backward(layer("linear", w, bias)(x))
    assert_refuses_backward(layer("grouped_linear", w, bias)(x))
    assert_refuses_backward(nvfp4.Linear(w, bias).requires_grad_()(x))


@devices
def test_a_users_own_function_supplies_the_gradient(device):
    x, w, _ = operands(device)

    class Frozen(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return nvfp4.linear(x, w)

        @staticmethod
        def backward(ctx, grad):
            return grad @ nvfp4.dequantize(w)

    Frozen.apply(x.requires_grad_()).sum().backward()
    assert torch.equal(x.grad, torch.ones_like(x) @ nvfp4.dequantize(w))


@devices
@pytest.mark.parametrize("name", ["Linear", "quantize_input"])
def test_a_model_with_parameters_compiles_and_fails_only_in_backward(device, name):
    x, w, bias = operands(device, torch.float32)
    model = torch.nn.Sequential(torch.nn.LayerNorm(64, device=device), layer(name, w, bias))
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch.autocast(device, torch.bfloat16):
        out = compiled(x)
        assert torch.equal(out, model(x))
    assert_refuses_backward(out)


def test_opcheck():
    torch.library.opcheck(gradient._depend, (torch.ones(2, 3), torch.ones(4)))
