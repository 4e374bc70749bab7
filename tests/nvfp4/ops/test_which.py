"""The query for the variant that takes a call, and dispatch when a variant prefers not to."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.mixtures import call, problem
from tests.nvfp4.products import Random, check

pytestmark = pytest.mark.usefixtures("library")


def operands(m, device="cpu", n=128, k=256):
    random = Random(device, guards=False)
    return random.dense(m, k), random.nvfp4(m, k), random.nvfp4(n, k)


def need(op, variant):
    if not any((row["op"], row["variant"]) == (op, variant) for row in nvfp4.table()["kernels"]):
        pytest.skip(f"the library has no {op}:{variant}")


def dense_call(op, m, device="cpu"):
    x, a, w = operands(m, device)
    return getattr(nvfp4, op), a if op == "gemm" else x, w


@pytest.mark.parametrize("op", ["gemm", "linear"])
def test_hopper_leaves_few_rows_to_portable_unless_that_is_disabled(op, monkeypatch):
    need(op, "sm90")
    (few,) = nvfp4.which(*dense_call(op, 64), gpu="9.0")
    assert (few.op, few.variant) == (op, "portable")
    assert few.reasons["sm90"].startswith("prefers not to: up to 64 rows")
    (many,) = nvfp4.which(*dense_call(op, 65), gpu="9.0")
    assert (many.variant, many.reasons["portable"]) == ("sm90", "sm90 comes first")
    (named,) = nvfp4.which(*dense_call(op, 64), gpu="9.0", variant="sm90")
    assert (named.variant, named.reasons["portable"]) == ("sm90", "the call names sm90")

    monkeypatch.setenv("ARCHFLAGS_DISABLE", "portable")
    (few,) = nvfp4.which(*dense_call(op, 64), gpu="9.0")
    assert (few.variant, few.reasons["portable"]) == ("sm90", "disabled by ARCHFLAGS_DISABLE")
    monkeypatch.setenv("ARCHFLAGS_DISABLE", "portable,sm90")
    assert nvfp4.which(*dense_call(op, 64), gpu="9.0")[0].variant is None


def test_a_refusal_gives_the_variants_own_reason():
    need("gemm", "sm100")
    _, a, w = operands(4, k=48)
    (choice,) = nvfp4.which(nvfp4.gemm, a, w, gpu="10.0")
    assert choice.variant == "portable"
    assert choice.reasons["sm100"] == "does not take this shape or input: K is not a multiple of 32"
    assert choice.reasons["sm90"].startswith(("cannot run here", "not built"))


@pytest.mark.parametrize("gpu", ["7.0", "9.0", "10.3", "12.1"])
def test_every_op_agrees_with_the_table(gpu):
    x, a, w = operands(128)

    def every_op():
        nvfp4.dequantize(nvfp4.quantize_both(x)[0])
        nvfp4.split_quantize(x, [128])
        nvfp4.gemm(a, w)
        nvfp4.linear(x, w)
        nvfp4.grouped_gemm([a], [w])
        nvfp4.grouped_linear(x, [w], [128])
        call(layer)

    layer = problem(2, 64, 64, 4, 2, quantize_input=True)
    chosen = {choice.op: choice.variant for choice in nvfp4.which(every_op, gpu=gpu)}
    selected = nvfp4.table(gpu)["selected"]
    # These two rows read only packed weights, which no CPU has.
    del selected["linear_fp8"]
    if selected["experts"] == "sm90":
        selected["experts"] = "portable"
    assert chosen == selected


def test_a_layer_names_each_of_its_ops():
    x, _, w = operands(4)
    choices = nvfp4.which(nvfp4.Linear(w, quantize_input=True), x, gpu="9.0")
    assert [choice.op for choice in choices] == ["quantize", "gemm"]


def test_what_needs_no_variant_says_so():
    x, _, w = operands(0)
    (choice,) = nvfp4.which(nvfp4.linear, x, w, gpu="9.0")
    assert choice.variant is None and "needs no kernel" in " ".join(choice.reasons.values())
    with pytest.raises(ValueError, match=r"such as gpu='9\.0'"):
        nvfp4.which(nvfp4.linear, x, w)


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["gemm", "linear"])
@pytest.mark.parametrize("m", [1, 64, 65])
@pytest.mark.parametrize("disabled", ["", "portable"])
def test_the_named_variant_is_the_one_that_runs(op, m, disabled, monkeypatch):
    monkeypatch.setenv("ARCHFLAGS_DISABLE", disabled)
    function, left, w = dense_call(op, m, "cuda")
    (choice,) = nvfp4.which(function, left, w)
    if choice.variant is None:
        assert disabled and torch.cuda.get_device_capability() != (9, 0)
        pytest.skip("this GPU has only the portable variant")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        out = function(left, w)
        torch.cuda.synchronize()
    kernels = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    assert any(choice.variant in name for name in kernels), kernels
    check(out, left, w)
