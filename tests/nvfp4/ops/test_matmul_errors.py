"""Bad matmul arguments get an error that names the cause, from Python and from the C ABI."""

import ctypes
import dataclasses

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._abi import matmul as abi
from archflags_nvfp4._abi.base import LAYOUTS, CCall, CTensor
from archflags_nvfp4._ops import matmul_ops
from tests.nvfp4.products import OPS, Expected, Random, direct, product

_random = Random("cpu", guards=False)
X, A, W = _random.dense(4, 64), _random.nvfp4(4, 64), _random.nvfp4(8, 64)
NARROW, LINEAR = _random.nvfp4(8, 32), _random.nvfp4(8, 64, "linear")
RHT = dataclasses.replace(W, rht=True)
BIAS = _random.dense(8)


@pytest.mark.parametrize(
    "op, args, options, message",
    [
        ("gemm", (X, W), {}, "a is a Tensor; pass the result of quantize"),
        ("gemm", (A, NARROW), {}, "a is 4 x 64 and b is 8 x 32"),
        ("gemm", (A, RHT), {}, "only b carries the random Hadamard transform"),
        ("gemm", (RHT, A), {}, "only a carries"),
        ("gemm", (A, W, BIAS[:7]), {}, r"it must be torch.bfloat16 \(8,\)"),
        ("gemm", (A, W, BIAS.float()), {}, "bias is torch.float32"),
        ("gemm", (A, W), {"out_dtype": torch.float32}, "use torch.bfloat16 or torch.float16"),
        ("gemm", (A, W), {"splits": 0}, "splits is 0"),
        ("gemm", (A, W), {"variant": "portable"}, "the tensors are on the CPU"),
        ("gemm", (A, W.to("meta")), {}, "b is on meta"),
        ("gemm", (A, W, torch.float16), {}, "bias is a dtype; pass a torch.Tensor or None"),
        ("gemm", (A, W), {"out_dtype": "bf16"}, "out_dtype is 'bf16'"),
        ("gemm", (A, W), {"splits": 2.0}, "splits is 2.0; it must be an integer"),
        ("gemm", (A, W), {"variant": 90}, "variant is 90"),
        ("linear", (X, W, False), {}, "bias is a bool"),
        ("linear", (A, W), {}, "call gemm if both operands are NVFP4"),
        ("linear", (X, X), {}, "w is a Tensor"),
        ("linear", (X.float(), W), {}, "x is torch.float32"),
        ("linear", (X, NARROW), {}, "last dimension of x to be 32"),
        ("linear", (X[0, 0], W), {}, "last dimension of x"),
        ("linear", (X, RHT), {}, "quantize it with rht=False"),
        ("linear", (X, W, BIAS.to("meta")), {}, "bias is on meta"),
        ("grouped_gemm", (A, W), {}, "pass a list"),
        ("grouped_gemm", ([A], [W, W]), {}, "a has 1 groups and b has 2"),
        ("grouped_gemm", ([A, A], [W, RHT]), {}, r"only b\[1\] carries"),
        ("grouped_gemm", ([A, A], [W, NARROW]), {}, r"b\[1\] is 8 x 32"),
        ("grouped_gemm", ([A] * 1025, [W] * 1025), {}, "1025 groups; one call takes from 1 to"),
        ("grouped_gemm", ([A], [W], None), {}, "out_dtype is None"),
        ("grouped_linear", (X, [W], 4), {}, "group_sizes is 4"),
        ("grouped_linear", (X, [W], [4.0]), {}, "size is 4.0"),
        ("grouped_linear", (X, [W], [4], [BIAS]), {}, "bias is a list"),
        ("grouped_linear", (X, [], []), {}, "w is empty"),
        ("grouped_linear", (X, [W, A], [2, 2]), {}, "differ in shape or scale layout"),
        ("grouped_linear", (X, [W, LINEAR], [2, 2]), {}, "differ in shape or scale layout"),
        ("grouped_linear", (X, [W, RHT], [2, 2]), {}, r"w\[1\] carries"),
        ("grouped_linear", (X, [W, W], [2, 1]), {}, "add up to 3"),
        ("grouped_linear", (X, [W, W], [5, -1]), {}, "none negative"),
        ("grouped_linear", (X, [W, W], [4]), {}, "one row count for each weight"),
        ("grouped_linear", (X, [W], torch.tensor([4.0])), {}, "int32 or int64"),
        ("grouped_linear", (X[None], [W], torch.tensor([4])), {}, r"must be \[rows, cols\]"),
        ("grouped_linear", (X, [W], [4], BIAS), {}, r"\(1, 8\)"),
    ],
)
def test_python_refuses(op, args, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(nvfp4, op)(*args, **options)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "member, change, message",
    [
        ("scales", lambda scales: scales[:4], r"scales is torch.uint8 \(4, 4\)"),
        ("global_scale", lambda scale: scale.bfloat16(), "must be one float32 value"),
        ("layout", lambda _: "linear", r"it must be uint8 or float8_e4m3fn \(8, 4\)"),
    ],
)
def test_a_replaced_member_never_reaches_a_kernel(device, op, member, change, message):
    w = W.to(device)
    setattr(w, member, change(getattr(w, member)))
    with pytest.raises(ValueError, match=message):
        product(op, Random(device).left(op, 4, 64), w, variant=None, call=direct)


@pytest.mark.gpu
def test_a_member_left_on_the_cpu_never_reaches_a_kernel():
    w, module = W.to("cuda"), nvfp4.Linear(W).cuda()
    w.global_scale = module._global_scale = W.global_scale
    for function in module, lambda x: nvfp4.linear(x, w):
        with pytest.raises(ValueError, match="global_scale on cpu"):
            function(X.cuda())


def test_the_comparison_sees_one_unit_in_the_last_place():
    out = nvfp4.gemm(A, W)
    Expected(A, W).check(out)
    out.view(torch.int16)[1, 2] += 1
    with pytest.raises(pytest.fail.Exception, match="1 of 32 outputs differ"):
        Expected(A, W).check(out)


# The checks come before the first CUDA call, so these addresses are never followed.
ADDRESS = 4096


def matrix(rows, cols, layout="swizzled", rht=0, data=ADDRESS):
    return CTensor(data, ADDRESS, ADDRESS, rows, cols, LAYOUTS[layout], rht)


def array(*matrices):
    return (CTensor * len(matrices))(*matrices)


VALID = {
    "gemm": (abi.CGemmArgs, {"a": matrix(4, 64), "b": matrix(8, 64), "out": ADDRESS}),
    "linear": (abi.CLinearArgs, {"x": ADDRESS, "m": 4, "w": matrix(8, 64), "out": ADDRESS}),
    "grouped_gemm": (
        abi.CGroupedGemmArgs,
        {
            "a": array(matrix(4, 64), matrix(4, 64)),
            "b": array(matrix(8, 64), matrix(8, 64)),
            "out": (ctypes.c_void_p * 2)(ADDRESS, ADDRESS),
            "groups": 2,
        },
    ),
    "grouped_linear": (
        abi.CGroupedLinearArgs,
        {
            "x": ADDRESS,
            "m": 4,
            "w": array(matrix(8, 64), matrix(8, 64)),
            "group_sizes": ADDRESS,
            "out": ADDRESS,
            "groups": 2,
        },
    ),
}


def call_c(op, changes, call=None):
    struct, fields = VALID[op]
    getattr(abi, op).run(call or CCall(), struct(**{**fields, **changes}))


@pytest.mark.parametrize(
    "op, changes, message",
    [
        ("gemm", {"b": matrix(8, 32)}, "a is 4 x 64 and b is 8 x 32"),
        ("gemm", {"a": matrix(4, 64, rht=1)}, "only a carries"),
        ("gemm", {"a": matrix(4, 64, data=ADDRESS + 8)}, "a.data must be aligned to 16"),
        ("gemm", {"b": matrix(8, 64, "packed")}, "b has layout 2"),
        ("gemm", {"a": matrix(2**30, 64), "b": matrix(2**30, 64)}, "the limit is"),
        ("gemm", {"out": None}, "out is null"),
        ("gemm", {"dtype": 2}, "use NVFP4_BF16 or NVFP4_FP16"),
        ("gemm", {"splits": -1}, "splits is -1"),
        ("linear", {"m": -1}, "x is -1 x 64"),
        ("linear", {"x": ADDRESS + 2}, "x must be aligned to 16"),
        ("linear", {"w": matrix(8, 40)}, "pad it to 48"),
        ("linear", {"w": matrix(8, 64, rht=1)}, "w carries"),
        ("linear", {"bias": ADDRESS + 1}, "bias must be aligned"),
        ("grouped_gemm", {"groups": 1025}, "1025 groups"),
        ("grouped_gemm", {"out": None}, "a, b or out is null"),
        ("grouped_gemm", {"b": array(matrix(8, 64), matrix(8, 16))}, "group 1: a is 4 x 64"),
        ("grouped_linear", {"groups": 0}, "0 groups"),
        ("grouped_linear", {"group_sizes": None}, "group_sizes is null"),
        ("grouped_linear", {"w": array(matrix(8, 64), matrix(9, 64))}, "group 1: w is 9 x 64"),
        ("grouped_linear", {"w": array(matrix(8, 64), matrix(8, 64, "linear"))}, "scale layout"),
    ],
)
def test_c_refuses(library, op, changes, message):
    with pytest.raises(ValueError, match=message):
        call_c(op, changes)


@pytest.mark.gpu
def test_c_refuses_a_workspace_that_is_too_small():
    changes = {"a": matrix(4, 4096), "b": matrix(8, 4096), "splits": 2}
    with pytest.raises(ValueError, match="the workspace has 0 bytes; this call needs 256"):
        call_c("gemm", changes, CCall(variant=b"portable"))


@pytest.mark.gpu
def test_the_portable_variant_refuses_a_packed_weight():
    x, w = X.cuda(), W.to("cuda")
    weight = w.data.flatten(), None, w.global_scale, "packed", 8, 64
    with pytest.raises(nvfp4.NoVariantError, match="the weight is packed"):
        matmul_ops.linear(x, *weight, None, "portable", 0)
