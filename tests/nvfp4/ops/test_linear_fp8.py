"""`linear_fp8`: against the fp64 product of the rounded operands, and which calls it takes."""

import copy
import ctypes

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._abi import base
from archflags_nvfp4._abi import matmul as abi
from archflags_nvfp4._format.reference import decode
from archflags_nvfp4._format.tensor import Operand, operand
from archflags_nvfp4._ops import matmul_ops, pack
from archflags_nvfp4._ops.matmul_problems import LinearFp8
from tests.nvfp4.products import (
    HALF_TYPES,
    Random,
    check,
    from_bytes,
    guarded,
    guarded_allocations,
)
from tests.nvfp4.sanitizer import clean_output
from tests.nvfp4.variants import variants

ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="no GPU here loads linear_fp8"))
every_kernel = pytest.mark.parametrize("variant", variants("linear_fp8") or [ABSENT])


def run(x, w, bias, variant):
    data = guarded(pack.pack(operand(w)).data)
    p = LinearFp8(x, Operand(data, None, w.global_scale, pack.LAYOUT), *w.shape, bias, variant)
    with guarded_allocations():
        return matmul_ops.linear_fp8(*p.flat())


def rounded(x, w):
    """Both operands in fp64, as the kernel is to round them."""
    scale = (x.float().abs().amax(1, keepdim=True).double() / 448).float().clamp(min=2**-120)
    left = (x.float() * (1 / scale.double()).float()).to(torch.float8_e4m3fn).double() * scale
    return left, (decode(operand(w)) / 8).to(torch.float8_e4m3fn).double() * 8 * w.global_scale


def check_rounded(out, x, w, bias=None):
    """FP8 tensor cores cut each product to about 14 bits of the running sum.

    The exact product is 3.6% away by norm, and one with a single rounded operand over 2%.
    """
    left, right = rounded(x, w)
    expected = left @ right.T + (0 if bias is None else bias)
    errors, typical = out - expected, (left.square() @ right.square().T).sqrt()
    assert (errors.abs() <= typical / 16 + expected.abs() / 64).all()
    assert errors.norm() <= 0.012 * max(expected.norm(), typical.norm())


@pytest.mark.gpu
@every_kernel
@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
@pytest.mark.parametrize(
    "m, n, k",
    [
        (1, 1, 16),
        (5, 130, 48),
        (255, 12, 464),
        (257, 257, 1040),
        (300, 136, 2064),
        (2600, 3081, 288),
        (520, 384, 28672),
    ],
)
def test_any_shape(variant, dtype, m, n, k):
    random = Random("cuda")
    x, w = random.dense(m, k, dtype=dtype), random.nvfp4(n, k)
    bias = random.dense(n, dtype=dtype) if m % 2 else None
    out = run(x, w, bias, variant)
    check_rounded(out, x, w, bias)
    assert torch.equal(out, run(x, w, bias, variant))


@pytest.mark.gpu
@every_kernel
def test_every_code_under_every_scale_is_rounded_right(variant):
    """A row of the identity picks one weight, so that no sum hides a wrong one."""
    rows, k = 1024, 208
    scales = (torch.arange(rows)[:, None] + 19 * torch.arange(k // 16)) % 256
    scales[256:][scales[256:] % 128 == 127] = 0  # one NaN is enough to fill a column
    data = Random("cpu", guards=False).bytes(0, 256, rows, k // 2)
    w = from_bytes(data, scales.byte(), 1.0, "swizzled").to("cuda")
    x = 448 * torch.eye(k, dtype=torch.bfloat16, device="cuda")
    left, right = rounded(x, w)
    expected = (left @ right.T).bfloat16()
    torch.testing.assert_close(run(x, w, None, variant), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.gpu
@every_kernel
def test_each_row_has_its_own_scale(variant):
    random = Random("cuda")
    x, w = random.dense(300, 464), random.nvfp4(130, 464)
    x *= 2.0 ** (torch.arange(300, device="cuda")[:, None] % 61 - 30)
    x[1], x[2, 7], x[3, 463] = 0, torch.nan, torch.inf
    out = run(x, w, None, variant)
    assert not out[1].any() and out[2:4].isnan().all()
    check_rounded(out[4:], x[4:], w)


@pytest.mark.gpu
@every_kernel
@pytest.mark.parametrize("k", [2048, 28672])
def test_a_sum_of_one_sign_loses_no_more_for_being_long(variant, k):
    random = Random("cuda")
    x, w = random.dense(256, k).abs(), random.nvfp4(128, k)
    w.data &= 0x77
    left, right = rounded(x, w)
    shares = run(x, w, None, variant) / (left @ right.T)
    assert shares.min() > 0.95 and shares.max() < 1.01


@pytest.mark.gpu
def test_a_layer_rounds_only_the_calls_that_gain():
    random = Random("cuda")
    w = nvfp4.quantize(random.dense(2048, 4096))
    layer, exact = nvfp4.Linear(w, quantize_input="fp8"), nvfp4.Linear(w)
    assert [t.nbytes for t in layer.buffers()] == [t.nbytes for t in exact.buffers()]
    for m, rounds in (1, False), (2048, bool(variants("linear_fp8"))), (100, False):
        x = random.dense(m, 4096)
        out, first = layer(x), nvfp4.which(layer, x)[0]
        assert (first.op, first.variant is not None) == ("linear_fp8", rounds)
        if rounds:
            check_rounded(out, x, w)
            assert 0.02 < (out - exact(x)).float().norm() / exact(x).float().norm() < 0.04
        else:
            check(out, x, w)
        assert torch.equal(layer(x.requires_grad_()), out)  # through the dispatcher


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_layer_keeps_its_mode_and_the_exact_layers_state_and_gradients(device):
    random = Random(device, guards=False)
    w, bias, x = random.nvfp4(130, 464), random.dense(130), random.dense(3, 464).requires_grad_()
    layer, exact = copy.deepcopy(nvfp4.Linear(w, bias, " FP8")), nvfp4.Linear(w, bias)
    assert layer.quantize_input == "fp8" and layer.state_dict().keys() == exact.state_dict().keys()
    torch.compiler.reset()
    out = torch.compile(layer, fullgraph=True, backend="aot_eager")(x)
    check(out.detach(), x.detach(), w, bias)
    assert torch.equal(*(torch.autograd.grad(y, x, out.detach())[0] for y in (out, exact(x))))
    flat = LinearFp8(x.detach(), layer._own_state().operand(), 130, 464, bias).flat()
    assert set(torch.library.opcheck(matmul_ops.linear_fp8, flat).values()) == {"SUCCESS"}
    with pytest.raises(TypeError, match="or 'fp8'"):
        nvfp4.Linear(w, quantize_input="fp4")


@pytest.fixture
def built(library):
    if not any(row["op"] == "linear_fp8" for row in nvfp4.table()["kernels"]):
        pytest.skip("the library has no linear_fp8")


def test_which_names_the_exact_op_after_it(built):
    random = Random("cpu", guards=False)
    layer = nvfp4.Linear(random.nvfp4(128, 64), quantize_input="fp8")
    first, second = nvfp4.which(layer, random.dense(4, 64), gpu="12.0")
    assert (first.op, first.variant, second.op) == ("linear_fp8", None, "linear")
    assert first.reasons["sm90"].startswith("cannot run here")


@pytest.mark.parametrize(
    "m, layout, variant, disabled, reason",
    [
        (4096, "PACKED", None, "", None),
        (4096, "SWIZZLED", None, "", b"does not take this shape or input"),
        (4096, "PACKED", None, "linear_fp8:sm90", b"disabled"),
        (64, "PACKED", None, "", b"prefers not to"),
        (64, "PACKED", b"sm90", "", None),
        (64, "PACKED", None, "linear:sm90", None),
    ],
)
def test_it_leaves_a_call_to_linear_only_if_that_can_take_it(
    built, monkeypatch, m, layout, variant, disabled, reason
):
    monkeypatch.setenv("ARCHFLAGS_DISABLE", disabled)
    anywhere = 0x10000
    w = base.CTensor(anywhere, anywhere, anywhere, 4096, 4096, base.Layout[layout])
    args, verdicts = abi.CLinearArgs(anywhere, m, w), ctypes.POINTER(base.CVerdict)()
    call = base.CCall(variant=variant)
    base.which(call, b"linear_fp8", ctypes.byref(args), 90, verdicts, ctypes.c_int32())
    assert verdicts[0].reason is None if reason is None else verdicts[0].reason.startswith(reason)


def test_the_table_raises_no_alarm_for_a_gpu_without_it(built, capsys):
    from archflags_nvfp4.__main__ import main

    assert main(["table", "--gpu", "7.0"]) == 0
    alarm = capsys.readouterr().out.splitlines()[-1]
    assert alarm.startswith("No enabled variant") and "linear_fp8" not in alarm


@pytest.mark.gpu
@pytest.mark.slow
@every_kernel
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_is_clean(tool, variant):
    assert f"ran {variant}" in clean_output(tool, "test_linear_fp8")


if __name__ == "__main__":
    random = Random("cpu", guards=False)
    for name in variants("linear_fp8"):
        for m, n, k in (5, 130, 48), (257, 136, 2320), (1100, 3592, 144):
            w = pack.pack(operand(random.nvfp4(n, k).to("cuda")))
            matmul_ops.linear_fp8(*LinearFp8(random.dense(m, k).cuda(), w, n, k, None, name).flat())
        torch.cuda.synchronize()
        print(f"ran {name}")
