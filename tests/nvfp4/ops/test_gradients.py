"""Gradients are those of the decoded operands, and pass straight through a quantization."""

import gc
import weakref

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.products import HALF_TYPES, Random

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
NAMES = ["linear", "gemm", "grouped_linear", "grouped_gemm", "Linear", "quantize_input"]
layers = pytest.mark.parametrize("name", NAMES)
ops = torch.ops.archflags_nvfp4


def operands(device, dtype=torch.bfloat16):
    random = Random(device, guards=False)
    x, bias = (random.dense(*shape, dtype=dtype).requires_grad_() for shape in [(16, 64), (64,)])
    return x, random.nvfp4(64, 64), bias


def layer(name, w, bias):
    """The function, and the bias that it adds."""
    sizes = torch.tensor([16], device=w.device)
    if name in ("Linear", "quantize_input"):
        module = nvfp4.Linear(w, bias, name == "quantize_input").requires_grad_()
        return module, module.bias
    return {
        "linear": lambda x: nvfp4.linear(x, w, bias),
        "gemm": lambda x: nvfp4.gemm(nvfp4.quantize(x), w, bias, x.dtype),
        "grouped_linear": lambda x: nvfp4.grouped_linear(x, [w], sizes, bias[None]),
        "grouped_gemm": lambda x: nvfp4.grouped_gemm([nvfp4.quantize(x)], [w], x.dtype)[0] + bias,
    }[name], bias


def gradients(out, *sources):
    return torch.autograd.grad(
        out, sources, Random(out.device, 7).dense(*out.shape, dtype=out.dtype), retain_graph=True
    )


def decoded(x, w, bias):
    return x @ nvfp4.dequantize(w, x.dtype).T + bias


def assert_close(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert one.shape == other.shape and one.dtype == other.dtype
        assert (one - other).float().norm() <= 2**-8 * other.float().norm()


@devices
@layers
@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_the_input_and_the_bias_get_the_decoded_weights_gradient(device, name, dtype):
    x, w, bias = operands(device, dtype)
    function, bias = layer(name, w, bias)
    with torch.no_grad():
        plain = function(x)
    out = function(x)
    assert torch.equal(out, plain) and not plain.requires_grad
    expected = gradients(decoded(x, w, bias) * 2 + x, x, bias)
    assert_close(gradients(out.mul_(2) + x, x, bias), expected)


@devices
@layers
def test_compiled_and_under_torch_func(device, name):
    x, w, bias = operands(device)
    function, bias = layer(name, w, bias)
    expected = gradients(function(x * 2) + x, x, bias)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: function(x * 2) + x, fullgraph=True, backend="aot_eager")
    assert_close(gradients(compiled(x), x, bias), expected)
    (summed,) = torch.autograd.grad(function(x).sum(), x)
    assert_close([torch.func.grad(lambda x: function(x).sum())(x.detach())], [summed])


@devices
@pytest.mark.parametrize("quantize_input", [False, True])
def test_an_exported_model_has_the_gradient_too(device, quantize_input):
    x, w, bias = operands(device)
    norm = torch.nn.LayerNorm(64, device=device, dtype=x.dtype)
    model = torch.nn.Sequential(norm, nvfp4.Linear(w, bias, quantize_input))
    exported = torch.export.export(model, (x.detach(),)).module()
    assert_close(gradients(exported(x), x), gradients(model(x), x))


@devices
def test_leading_dimensions_and_autocast(device):
    _, w, bias = operands(device)
    x = Random(device, guards=False).dense(2, 3, 64, dtype=torch.float32).requires_grad_()
    bias = bias.detach().float().requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        out = nvfp4.linear(x, w, bias)
        expected = torch.nn.functional.linear(x, nvfp4.dequantize(w), bias)
    assert_close(gradients(out, x, bias), gradients(expected, x, bias))


def straight_through(x, q):
    return nvfp4.dequantize(q) + (x - x.detach())


@devices
@pytest.mark.parametrize("mode", [{}, {"rht": True}, {"columnwise": True, "rht": True}], ids=str)
def test_both_operands_of_gemm(device, mode):
    random = Random(device, guards=False)
    x, y = (random.dense(32, 48).requires_grad_() for _ in range(2))
    doubled = 2 * x
    a, b = nvfp4.quantize(doubled, **mode), nvfp4.quantize(y, **mode).with_layout("linear")
    left, right = straight_through(doubled, a), straight_through(y, b)
    doubled.mul_(3)  # it comes after the quantization, and so does not count
    expected = left.T @ right if mode.get("columnwise") else left @ right.T
    assert_close(gradients(nvfp4.gemm(a.to(device), b), x, y), gradients(expected, x, y))


@devices
@pytest.mark.parametrize("columnwise", [False, True])
def test_each_split_sends_its_gradient_to_its_own_rows(device, columnwise):
    random, splits = Random(device, guards=False), [16, 0, 32]
    x, y = (random.dense(48, 32).requires_grad_() for _ in range(2))
    a, b = (nvfp4.split_quantize(t, splits, rht=True) for t in (x, y))
    outs, expected = nvfp4.grouped_gemm(a, b, columnwise=columnwise), []
    for left, right, qa, qb in zip(x.split(splits), y.split(splits), a, b, strict=True):
        left, right = (
            straight_through(left, qa[columnwise]),
            straight_through(right, qb[columnwise]),
        )
        expected.append(left.T @ right if columnwise else left @ right.T)
    flat = [torch.cat([t.flatten() for t in each]) for each in (outs, expected)]
    assert_close(*(gradients(each, x, y) for each in flat))


@devices
@pytest.mark.parametrize(
    "sizes, counted", [([5, 0, 11], [5, 0, 11]), ([3, -2, 4], [3, 0, 4]), ([9, 99, 4], [9, 7, 0])]
)
def test_grouped_linear_follows_its_groups(device, sizes, counted):
    random = Random(device, guards=False)
    x, bias = random.dense(16, 64).requires_grad_(), random.dense(3, 24).requires_grad_()
    w = [random.nvfp4(24, 64) for _ in sizes]
    out = nvfp4.grouped_linear(x, w, torch.tensor(sizes, device=device), bias)
    *groups, rest = x.split([*counted, 16 - sum(counted)])
    rows = [part @ nvfp4.dequantize(q).T + b for part, q, b in zip(groups, w, bias, strict=True)]
    expected = torch.cat([*rows, x.new_zeros(len(rest), 24)])
    assert_close(gradients(out, x, bias), gradients(expected, x, bias))


@layers
def test_a_second_derivative_is_right_or_raises(name):
    x, w, bias = operands("cpu")
    function, bias = layer(name, w, bias)
    seed = torch.ones_like(x, requires_grad=True)
    (first,) = torch.autograd.grad(function(x), x, seed, create_graph=True)
    if name == "grouped_linear":
        with pytest.raises(RuntimeError, match="has no gradient"):
            gradients(first + seed, seed)
    else:
        assert_close(gradients(first, seed), gradients(seed @ nvfp4.dequantize(w), seed))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("name", ["linear", "grouped_linear", "quantize_input"])
def test_forward_mode_raises(name):
    x, w, bias = operands("cpu")
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jvp(layer(name, w, bias)[0], (x.detach(),), (x.detach(),))


def test_quantizing_a_parameter_does_not_keep_it_alive():
    source = torch.nn.Linear(64, 64)
    w, alive = nvfp4.quantize(source.weight), weakref.ref(source.weight)
    x = operands("cpu")[0].detach()
    assert not nvfp4.linear(x, w).requires_grad
    del source
    gc.collect()
    assert alive() is None and not nvfp4.gemm(nvfp4.quantize(x), w).requires_grad


@devices
def test_opcheck_of_every_op_that_no_other_test_checks(device):
    x, w, bias = operands(device)
    out, sizes = x.detach().clone().requires_grad_(), torch.tensor([16], device=device)
    parts = w.data, w.scales, w.global_scale
    groups = *([part] for part in parts), [True]
    calls = {
        "with_operand_gradient": (out, x, *parts, "swizzled", 64, 64, False, False),
        "with_bias_gradient": (out, bias),
        "with_grouped_gradient": (out, x, sizes, *groups),
        "grouped_linear_backward": (out.detach(), sizes, *groups),
        "depend": (out.detach(), x.detach()),  # its backward pass exists to raise
        "quantize_scaled": (x.detach(), w.global_scale, True, "swizzled", None),
    }
    packed = nvfp4.Linear(w)._data
    if packed.dim() == 1:
        calls["unpack"] = packed, w.global_scale, "packed-sm90-v1", 64, 64
    for name, arguments in calls.items():
        torch.library.opcheck(getattr(ops, name).default, arguments)

    elsewhere = "quantize quantize_searched quantize_both split_quantize dequantize"
    elsewhere += " gemm linear grouped_gemm grouped_linear"
    elsewhere += " linear_fp8 linear_by_slabs experts experts_backward"
    names = [name for name in torch._C._dispatch_get_all_op_names() if "archflags_nvfp4::" in name]
    unchecked = {name.partition("::")[2] for name in names} - {*calls, *elsewhere.split(), "unpack"}
    assert unchecked == {"refuse_gradient"}  # it only raises
