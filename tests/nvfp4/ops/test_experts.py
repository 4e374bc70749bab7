"""Every variant of the op `experts`, against an fp64 evaluation of the decoded weights."""

import dataclasses

import pytest
import torch

from tests.nvfp4.mixtures import call, check, placed, problem, run, with_runs
from tests.nvfp4.products import HALF_TYPES
from tests.nvfp4.variants import backends, gpu_variants

every_backend = pytest.mark.parametrize("device, variant", backends("experts"))
every_kernel = pytest.mark.parametrize("variant", gpu_variants("experts"))
both_inputs = pytest.mark.parametrize("quantize_input", [False, True], ids=["16-bit", "quantized"])

# Experts, tokens and top. A kernel takes its tile from the rows that an expert is likely to get.
BATCHES = {"one-token": (6, 1, 4), "16": (12, 9, 3), "64": (3, 50, 2), "256": (2, 150, 2)}
every_tile = pytest.mark.parametrize("experts, tokens, top", BATCHES.values(), ids=BATCHES)


@every_backend
@both_inputs
@every_tile
@pytest.mark.parametrize(
    "hidden, inner, dtype",
    [(16, 16, torch.float16), (272, 80, torch.bfloat16), (192, 128, torch.float16)],
    ids=str,
)
def test_shapes(device, variant, quantize_input, experts, tokens, top, hidden, inner, dtype):
    p = problem(experts, hidden, inner, tokens, top, dtype=dtype, quantize_input=quantize_input)
    check(run(p, device, variant), p)


@every_kernel
@both_inputs
@every_tile
@pytest.mark.parametrize("hidden, inner", [(1088, 64), (64, 2112), (48, 1040)])
def test_a_long_k_wraps_the_stages_and_is_sliced(
    variant, quantize_input, experts, tokens, top, hidden, inner
):
    p = problem(experts, hidden, inner, tokens, top, quantize_input=quantize_input)
    check(run(p, "cuda", variant), p)


@every_backend
@both_inputs
@pytest.mark.parametrize("gated", [True, False], ids=["gated", "ungated"])
@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh", "relu2"])
def test_activations(device, variant, quantize_input, gated, activation):
    options = {"activation": activation, "gated": gated, "quantize_input": quantize_input}
    for (experts, tokens, top), dtype in zip(BATCHES.values(), HALF_TYPES[::-1] * 2, strict=True):
        p = problem(experts, 64, 64, tokens, top, dtype=dtype, **options)
        check(run(p, device, variant), p)


RUNS = {
    "16": [0, *range(1, 18), *[0] * 14],
    "64": [0, *range(5, 72, 8), 8, 64],
    "256": [0, *range(8, 257, 8), 257],
    "all-on-one-16": [*[0] * 63, 300],
    "all-on-one-64": [0, 0, 300, 0, 0, 0, 0, 0],
    "all-on-one-256": [700, 0],
}


@every_kernel
@both_inputs
@pytest.mark.parametrize("sizes", RUNS.values(), ids=RUNS)
def test_runs_of_every_length(variant, quantize_input, sizes):
    p = with_runs(sizes, 64, 64, quantize_input=quantize_input)
    check(run(p, "cuda", variant), p)


@every_backend
@both_inputs
@pytest.mark.parametrize("experts, tokens", [(1, 5), (512, 20), (1024, 3)])
def test_few_and_many_experts(device, variant, quantize_input, experts, tokens):
    p = problem(experts, 64, 64, tokens, 3, gated=False, quantize_input=quantize_input)
    p.ids[0, :2] = torch.tensor([0, experts - 1])
    check(run(p, device, variant), p)


@every_kernel
@both_inputs
@pytest.mark.parametrize(
    "shape",
    [(512, 192, 64, 3000, 4), (48, 1024, 384, 33, 8), (16, 576, 192, 2500, 3)],
    ids=str,
)
def test_many_tiles_for_each_multiprocessor(variant, quantize_input, shape):
    p = problem(*shape, quantize_input=quantize_input)
    check(run(p, "cuda", variant), p)


@every_backend
@both_inputs
@every_tile
@pytest.mark.parametrize("id_type", [torch.int32, torch.int64], ids=str)
def test_an_id_outside_the_range_adds_nothing(
    device, variant, quantize_input, experts, tokens, top, id_type
):
    p = problem(experts, 64, 64, tokens, top, quantize_input=quantize_input)
    info = torch.iinfo(id_type)
    # The last two wrap around to experts' ids if their upper half is dropped.
    outside = torch.tensor([experts, -1, info.min, info.max, info.min + 1, info.max // 2 + 1])
    p.ids, weights = p.ids.to(id_type), p.weights.view(-1)
    p.ids.view(-1)[::2] = outside.repeat(tokens * top)[: len(weights[::2])]
    weights[::2] = torch.nan
    check(run(p, device, variant), p)
    p.ids[:] = outside.repeat(tokens * top)[2 : 2 + tokens * top].view(tokens, top)
    assert not run(p, device, variant).any()


@every_backend
@both_inputs
@pytest.mark.parametrize("tokens", [1, 20])
@pytest.mark.parametrize("weights_type", [*HALF_TYPES, torch.float32], ids=str)
def test_one_expert_many_times_for_a_token(device, variant, quantize_input, tokens, weights_type):
    p = problem(2, 64, 64, tokens, 11, quantize_input=quantize_input)
    p.weights = (p.weights - 0.4).to(weights_type)
    check(run(p, device, variant), p)


@every_backend
@pytest.mark.parametrize("stored", ["scales", "divisors"])
@pytest.mark.parametrize("tokens", [1, 40])
def test_stored_input_scales(device, variant, stored, tokens):
    p = problem(3, 128, 64, tokens, 4, quantize_input=True, stored=stored)
    check(run(p, device, variant), p)


@every_backend
@both_inputs
@pytest.mark.parametrize("shape", [(3, 64, 64, 0, 2), (3, 64, 64, 4, 0), (3, 64, 0, 4, 2)], ids=str)
def test_nothing_to_do_gives_zeros(device, variant, quantize_input, shape):
    p = problem(*shape, quantize_input=quantize_input)
    out = run(p, device, variant)
    assert out.shape == p.x.shape and not out.any()


@every_backend
@both_inputs
@every_tile
def test_nan_stays_with_its_token(device, variant, quantize_input, experts, tokens, top):
    p = problem(experts, 64, 64, tokens, top, activation="relu2", quantize_input=quantize_input)
    p.x[0, 17], p.x[1:2] = torch.nan, 0
    out = run(p, device, variant)
    assert out[0].isnan().all() and not out[1:].isnan().any()
    check(out, p)


@every_backend
@both_inputs
def test_fp16_does_not_overflow_before_the_global_scale(device, variant, quantize_input):
    p = problem(2, 1024, 64, 3, 2, dtype=torch.float16, quantize_input=quantize_input)
    p.x.mul_(3000)
    p.layer.gate_up.global_scales.div_(300)
    out = run(p, device, variant)
    assert out.isfinite().all()
    check(out, p)


@every_kernel
@both_inputs
@pytest.mark.parametrize("experts, tokens", [(40, 30), (8, 100), (3, 300)])
def test_the_bits_depend_on_no_order(variant, quantize_input, experts, tokens):
    p = problem(experts, 128, 192, tokens, 3, quantize_input=quantize_input)
    first = run(p, "cuda", variant)
    assert torch.equal(run(p, "cuda", variant), first)
    turned = dataclasses.replace(p, x=p.x.flip(0), ids=p.ids.flip(0), weights=p.weights.flip(0))
    assert torch.equal(run(turned, "cuda", variant).flip(0), first)


@every_backend
@both_inputs
def test_views_give_what_their_copies_give(device, variant, quantize_input):
    p = placed(problem(4, 64, 64, 6, 2, quantize_input=quantize_input), device, variant)
    odd = torch.cat([p.x.new_zeros(1), p.x.flatten()])[1:].view(2, 3, 64)
    ids, weights = (t.repeat_interleave(2, 1).view(2, 3, 4)[..., ::2] for t in (p.ids, p.weights))
    views = dataclasses.replace(p, x=odd, ids=ids, weights=weights)
    assert torch.equal(call(views), call(p).view(2, 3, 64))


@every_kernel
@both_inputs
@every_tile
def test_a_cuda_graph_replays_with_new_routing(variant, quantize_input, experts, tokens, top):
    p = problem(experts, 128, 1088, tokens, top, quantize_input=quantize_input)
    static, graph = placed(p, "cuda", variant), torch.cuda.CUDAGraph()
    call(static)
    with torch.cuda.graph(graph):
        outs = [call(static) for _ in range(3)]  # they share a workspace, back to back
    for seed, spread in enumerate([experts, 1, 2 * experts], start=1):
        new = problem(spread, 128, 16, tokens, top, seed)
        for name in "x", "ids", "weights":
            getattr(static, name).copy_(getattr(new, name))
        graph.replay()
        check(outs[0], dataclasses.replace(new, layer=p.layer))
        assert torch.equal(outs[0], outs[1]) and torch.equal(outs[0], outs[2])
