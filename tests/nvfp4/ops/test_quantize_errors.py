"""Bad quantizer arguments get an error that names the cause, from Python and from the C ABI."""

import ctypes
import sys

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._abi import quantize as abi
from archflags_nvfp4._abi.base import CCall, CTensor
from tests import tools
from tests.nvfp4.quantize_cases import wide

X = wide(32, 48)
Q = nvfp4.quantize(X)
OPS = ("quantize", "split_quantize", "dequantize")


@pytest.mark.parametrize(
    "op, args, options, message",
    [
        ("quantize", ([1.0] * 16,), {}, "x is a list"),
        ("quantize", (X.double(),), {}, "x is torch.float64"),
        ("quantize", (X[None],), {}, "it must be a matrix"),
        ("quantize", (X[:, :40],), {}, "x has 40 columns"),
        ("quantize", (X[:30],), {"columnwise": True}, "x has 30 rows"),
        ("quantize", (X[:30],), {"block": (16, 16)}, "x has 30 rows"),
        ("quantize", (X,), {"block": 16}, r"block is 16; use \(1, 16\)"),
        ("quantize", (X,), {"block": (1, 32)}, r"block is \(1, 32\)"),
        ("quantize", (X,), {"layout": "packed"}, "layout is 'packed'"),
        ("quantize", (X, -1.0), {}, "amax is -1.0"),
        ("quantize", (X, float("nan")), {}, "amax is nan"),
        ("quantize", (X, True), {}, "amax is True"),
        ("quantize", (X,), {"rht": "false"}, "rht is 'false'; use True or False"),
        ("quantize", (X,), {"variant": 1}, "variant is 1"),
        ("dequantize", (Q, "bf16"), {}, "dtype is 'bf16'"),
        ("quantize", (X, "linear"), {}, "amax is 'linear'"),
        ("quantize", (X, torch.ones(2)), {}, r"amax has shape \(2,\)"),
        ("quantize", (X,), {"seed": True}, "seed is True"),
        ("quantize", (X,), {"seed": 0.5}, "seed is 0.5"),
        ("quantize", (X,), {"seed": 2**64}, "must fit in 64 bits"),
        ("quantize", (X,), {"seed": torch.tensor(1.0)}, "seed is torch.float32"),
        ("quantize", (X,), {"variant": "portable"}, "the tensors are on the CPU"),
        ("quantize_both", (X[:30],), {}, "x has 30 rows"),
        ("split_quantize", (X, 16), {}, "splits is 16; pass a list"),
        ("split_quantize", (X, [8, 24]), {}, "split 0 has 8 rows"),
        ("split_quantize", (X, [48, -16]), {}, "split 1 has -16 rows"),
        ("split_quantize", (X, [16.0, 16.0]), {}, "a split is 16.0"),
        ("split_quantize", (X, [16]), {}, "add up to 16 rows; they must cover x's 32"),
        ("split_quantize", (X, torch.tensor([32], device="meta")), {}, "splits.tolist"),
        ("dequantize", ((Q, Q),), {}, "q is a tuple"),
        ("dequantize", (Q, torch.int8), {}, "dtype is torch.int8"),
        ("QuantizedTensor", (Q.data, Q.scales, Q.global_scale, "linear"), {}, r"\(32, 3\)"),
        ("QuantizedTensor", (Q.data[:, :4], Q.scales, Q.global_scale), {}, "multiple of 16"),
        ("QuantizedTensor", (Q.data, Q.scales, torch.ones(3)), {}, "shards with different"),
        ("QuantizedTensor", (Q.data, Q.scales, 1.0), {}, "global_scale is a float"),
        ("QuantizedTensor", (Q.data, Q.scales.to("meta"), Q.global_scale), {}, "scales on meta"),
    ],
)
def test_python_refuses(op, args, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(nvfp4, op)(*args, **options)


def test_flags_of_other_types_pair_up():
    left, right = nvfp4.quantize(X, rht=None), nvfp4.quantize_both(X, 0)[0]
    assert torch.equal(nvfp4.gemm(left, right), nvfp4.gemm(Q, Q))


def c_split_quantize(splits=(16, 16), **changes):
    """A valid call on addresses that are never read, but for `changes` such as x_rows=3."""
    parts = {
        "call": CCall(),  # it has no workspace, which is the last thing checked
        "x": abi.CMatrix(256, 32, 48, 48, 0),
        "options": abi.CQuantizeOptions(),
        "rowwise": CTensor(256, 256, 256, 32, 48, 1, 0),
        "columnwise": CTensor(256, 256, 256, 48, 32, 1, 1),
    }
    for name, value in changes.items():
        part, _, field = name.partition("_")
        if field:
            setattr(parts[part], field, value)
        else:
            parts[part] = value
    call, x, *rest = parts.values()
    abi.split_quantize(call, x, (ctypes.c_int64 * len(splits))(*splits), len(splits), *rest)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({}, "the workspace has 0 bytes; this call needs 16"),
        ({"x": None}, "x is null"),
        ({"call": None}, "call is null"),
        ({"rowwise": None, "columnwise": None}, "both null"),
        ({"x_dtype": 7}, "x has dtype 7"),
        ({"x_data": 257}, "x.data must be aligned to 2 bytes"),
        ({"x_stride": 0}, "set it to 48"),
        ({"x_stride": -48}, "x has stride -48"),
        ({"columnwise_rows": 32}, "columnwise is 32 x 32; for this x it must be 48 x 32"),
        ({"columnwise_layout": 0}, "differ in layout"),
        ({"rowwise_data": 264}, "rowwise.data must be aligned to 16"),
        ({"rowwise_global_scale": None}, "global_scale is null"),
        ({"options_seed": 260}, "seed must be aligned to 8"),
        ({"splits": (8, 24)}, "split 0 has 8 rows"),
        ({"splits": (16,)}, "add up to 16 rows"),
        ({"x_rows": 2**62, "rowwise_rows": 2**62}, "each extent must be"),
        (
            {"columnwise": None}
            | dict.fromkeys(["x_rows", "x_cols", "rowwise_rows", "rowwise_cols"], 2**20),
            "convert it in parts",
        ),
    ],
)
def test_c_refuses_before_it_touches_a_gpu(library, changes, message):
    with pytest.raises(ValueError, match=message):
        c_split_quantize(**changes)


@pytest.mark.parametrize("gpu", ["12.0", "12.1"])
def test_sm12x_gpus_select_every_op(library, gpu):
    if not any("sm_120f" in row["images"] for row in nvfp4.table()["kernels"]):
        pytest.skip("the library was not built for 12.0f")
    selected = nvfp4.table(gpu)["selected"]
    assert [selected[op] for op in OPS] == ["fp4_cvt"] * 3


@pytest.mark.gpu
def test_disabling_falls_back_to_simple_and_then_fails():
    program = (
        "import torch, archflags_nvfp4 as nvfp4\n"
        "q = nvfp4.quantize(torch.ones(16, 16, device='cuda'))\n"
        "print('sum', nvfp4.dequantize(q.to('cpu')).float().sum().item())\n"
        "nvfp4.dequantize(q)"
    )
    rows = [f"{row['op']}:{row['variant']}" for row in nvfp4.table()["kernels"]]
    if "quantize:simple" not in rows:
        pytest.skip("this library has no simple variant")
    disabled = ",".join(row for row in rows if row != "quantize:simple")
    variables = {"ARCHFLAGS_DISABLE": disabled, "PYTHONPATH": tools.ROOT / "nvfp4"}
    output = tools.run(sys.executable, "-c", program, env=variables, check=False).stdout
    assert "sum 256.0" in output and "NoVariantError" in output and "disabled" in output
