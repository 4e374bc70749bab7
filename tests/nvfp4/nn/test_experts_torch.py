"""`Experts` among torch's tools: autograd, tracers, autocast, graphs and threads."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._ops import experts_ops
from archflags_nvfp4._ops.calls import is_unobserved
from archflags_nvfp4._ops.experts_problem import Experts as Problem
from tests.nvfp4.nn.experts import (
    HIDDEN,
    NAMES,
    assert_near,
    checkpoint,
    decoded,
    inputs,
    lists,
    module,
)
from tests.nvfp4.nn.layers import conventions, on_each_device

ACTIVATIONS = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu2": lambda x: x.relu() ** 2,
}


def with_gradients(function, x, ids, weights):
    x, weights = x.detach().requires_grad_(), weights.detach().requires_grad_()
    out = function(x, ids, weights)
    return out, *torch.autograd.grad(out, (x, weights), x.detach().flip(0).to(out.dtype))


@pytest.mark.parametrize("names", [NAMES, NAMES[1:]], ids=["gated", "ungated"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_are_those_of_the_decoded_weights(place, names, activation):
    layers, arguments = lists(checkpoint(device=place, names=names)), inputs(place, 7, torch.half)
    ours = with_gradients(nvfp4.Experts(*layers, activation), *arguments)
    plain = with_gradients(partial(decoded, *layers, activate=ACTIVATIONS[activation]), *arguments)
    for actual, expected in zip(ours, plain, strict=True):
        assert_near(actual, expected, 0.002)


@on_each_device
@conventions
def test_stored_scales_quantize_the_inputs_and_gradients_pass_through(device, convention):
    def rounded(rows, layer):
        q = nvfp4.quantize(rows.detach(), amax=2688 * layer.input_scale)
        return rows + (nvfp4.dequantize(q, torch.float32) - rows).detach()

    layers = lists(checkpoint(convention, device))
    ours = with_gradients(nvfp4.Experts(*layers, quantize_input=True), *inputs(device, 40))
    plain = with_gradients(partial(decoded, *layers, rounded=rounded), *inputs(device, 40))
    # Without the stored scales, or without quantizing, it is about 10% off.
    for actual, expected in zip(ours, plain, strict=True):
        assert_near(actual, expected, 0.05)


def test_other_derivatives_raise():
    layer, (x, ids, weights) = module(), inputs()
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        layer(forward_ad.make_dual(x, x), ids, weights)
    x.requires_grad_()
    [gradient] = torch.autograd.grad(layer(x, ids, weights).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="has no gradient"):
        (gradient + x).sum().backward()


@on_each_device
@pytest.mark.parametrize("quantize_input", [False, True])
def test_opcheck(device, quantize_input):
    x, ids, weights = inputs(device, 3)
    flat = Problem(x, ids, weights, module(device=device, quantize_input=quantize_input)._layer())
    results = [torch.library.opcheck(experts_ops.experts_backward, (x, *flat.flat()))]
    x.requires_grad_(), weights.requires_grad_()
    results.append(torch.library.opcheck(experts_ops.experts, flat.flat()))
    assert {word for result in results for word in result.values()} == {"SUCCESS"}


def test_torch_compile_without_a_graph_break(place):
    layer = module(device=place)
    torch.compiler.reset()
    backend = "inductor" if place == "cuda" else "aot_eager"
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    for tokens in 5, 9:  # the second size makes it symbolic
        results = (with_gradients(f, *inputs(place, tokens)) for f in (compiled, layer))
        assert all(map(torch.equal, *results))


@on_each_device
def test_an_exported_program_is_saved_and_takes_any_batch(device):
    layer, file = module(device=device), io.BytesIO()
    tokens = [{0: torch.export.Dim("tokens")}] * 3
    torch.export.save(torch.export.export(layer, (*inputs(device),), dynamic_shapes=tokens), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    results = (with_gradients(f, *inputs(device, 20)) for f in (loaded, layer))
    assert all(map(torch.equal, *results))


@on_each_device
def test_autocast_lowers_an_fp32_input(device):
    layer, (x, ids, weights) = module(device=device), inputs(device, dtype=torch.float32)
    with torch.autocast(device, torch.float16):
        lowered = layer(x, ids, weights)
    assert torch.equal(lowered, layer(x.half(), ids, weights))


@on_each_device
def test_bad_inputs_name_their_cause(device):
    layer, (x, ids, weights) = module(device=device), inputs(device)
    for arguments, cause in [
        ((x.float(), ids, weights), "use torch.bfloat16"),
        ((x[:, :16], ids, weights), f"hidden size, {HIDDEN}"),
        ((x[1:], ids, weights), r"must be \[..., top\]"),
        ((x, ids, weights[:, 1:]), r"must be \[..., top\]"),
        ((x, weights, ids), "int32 or int64"),
        ((x, ids, weights.double()), "bf16, fp16 or fp32"),
        ((x, ids.to("meta"), weights), "one device"),
        ((x, ids.tolist(), weights), "topk_ids is a list"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            layer(*arguments)


def test_which_says_why_a_variant_would_not_take_it(library):
    [choice] = nvfp4.which(module(quantize_input=True), *inputs(), gpu="9.0")
    assert choice.op == "experts" and "16-bit input" in choice.reasons["sm90"]


@pytest.mark.gpu
def test_it_packs_only_for_a_variant_that_is_enabled(monkeypatch):
    [choice] = nvfp4.which(module(device="cuda"), *inputs("cuda"))
    assert choice.variant == (
        "sm90" if torch.cuda.get_device_capability() == (9, 0) else "portable"
    )
    monkeypatch.setenv("ARCHFLAGS_DISABLE", "experts:sm90")
    assert nvfp4.which(module(device="cuda"), *inputs("cuda"))[0].variant == "portable"


def test_only_a_call_that_nothing_observes_skips_the_dispatcher():
    x = torch.ones(1)
    assert is_unobserved(x) and not is_unobserved(x, x.clone().requires_grad_())
    assert not is_unobserved(x, x.as_subclass(type("Mine", (torch.Tensor,), {})))
    for context in TorchDispatchMode, torch.overrides.BaseTorchFunctionMode, forward_ad.dual_level:
        with context():
            assert not is_unobserved(x)
    seen = []
    torch.vmap(lambda row: seen.append(is_unobserved(row)) or row)(x)
    assert seen == [False]


@pytest.mark.gpu
def test_an_eager_call_does_the_same_work_for_any_number_of_experts():
    def calls_made(experts):
        layer, arguments, events = (
            nvfp4.Experts.empty(experts, HIDDEN, 16).cuda(),
            inputs("cuda"),
            [],
        )
        layer(*arguments)
        with mock.patch.object(experts_ops, "experts", side_effect=AssertionError):
            sys.setprofile(lambda *_: events.append(None))
            try:
                layer(*arguments)
            finally:
                sys.setprofile(None)
        return len(events)

    assert calls_made(2) == calls_made(128)


@pytest.mark.gpu
def test_an_eager_call_follows_buffers_that_were_replaced():
    layer, other, arguments = module(device="cuda"), module(device="cuda", seed=1), inputs("cuda")
    own = layer(*arguments)
    swapped = torch.func.functional_call(layer, dict(other.named_buffers()), (*arguments,))
    assert torch.equal(swapped, other(*arguments)) and torch.equal(layer(*arguments), own)


@pytest.mark.gpu
@pytest.mark.parametrize("quantize_input", [False, True])
def test_a_graph_sees_new_routing_and_newly_loaded_weights(quantize_input):
    layer, (x, ids, weights) = module(device="cuda", quantize_input=quantize_input), inputs("cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer(x, ids, weights)
    ids.copy_(ids.flip(0))
    layer.load_state_dict(checkpoint(seed=1))
    graph.replay()
    assert torch.equal(out, module(seed=1, quantize_input=quantize_input).cuda()(x, ids, weights))


@pytest.mark.gpu
def test_threads_share_a_layer_on_their_own_streams():
    layer, batches = module(device="cuda"), [inputs("cuda", tokens) for tokens in (1, 9, 60, 300)]
    alone = [layer(*batch) for batch in batches]
    torch.cuda.synchronize()

    def work(batch):
        with torch.cuda.stream(torch.cuda.Stream()):
            return torch.stack([layer(*batch) for _ in range(50)])

    with ThreadPoolExecutor(len(batches)) as pool:
        results = list(pool.map(work, batches))
    torch.cuda.synchronize()
    assert all((outs == out).all() for outs, out in zip(results, alone, strict=True))
