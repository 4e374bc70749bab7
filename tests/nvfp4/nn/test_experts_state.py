"""What `Experts` is made from, and how it is filled, moved, saved and loaded."""

import copy
import dataclasses
import io

import pytest
import torch
from safetensors.torch import load_file, save

import archflags_nvfp4 as nvfp4
from tests.nvfp4.nn.experts import (
    EXPERTS,
    HIDDEN,
    INNER,
    NAMES,
    assert_near,
    checkpoint,
    decoded,
    inputs,
    lists,
    module,
)
from tests.nvfp4.nn.layers import assert_same_bytes, conventions
from tests.nvfp4.products import Random
from tests.tools import ROOT


def assert_same_layer(first, second, device):
    assert_same_bytes(first.state_dict(), second.state_dict())
    assert torch.equal(first(*inputs(device)), second(*inputs(device)))


@conventions
@pytest.mark.parametrize("names", [NAMES, NAMES[1:]], ids=["gated", "ungated"])
def test_it_computes_its_checkpoint_and_gives_the_same_bytes_back(place, convention, names):
    tensors = checkpoint(convention, place, names=names)
    layer = nvfp4.Experts(*lists(tensors))
    assert_near(layer(*inputs(place)), decoded(*lists(tensors), *inputs(place)))
    assert save(layer.state_dict()) == save(tensors)
    for name, each in zip(NAMES, layer.get_expert(1), strict=True):
        own = {key: t for key, t in tensors.items() if key.startswith(f"1.{name}")}
        assert_same_bytes(nvfp4.write_layer(each, f"1.{name}_proj") if each else {}, own)


def test_a_real_checkpoint(place):
    stored = load_file(ROOT / "tests/data/checkpoints/moe-compressed-tensors/model.safetensors")
    prefix = next(key for key in stored if ".experts.0." in key).partition("0.down")[0]
    tensors = {k.removeprefix(prefix): t.to(place) for k, t in stored.items() if prefix in k}
    layer = nvfp4.Experts(*lists(tensors))
    arguments = inputs(place, hidden=layer.hidden_size)
    assert_near(layer(*arguments), decoded(*lists(tensors), *arguments))
    assert_same_bytes(layer.state_dict(), tensors)


def test_float_weights_are_quantized_one_by_one(place):
    random = Random(place, guards=False)
    floats = [random.dense(2, 32, 48), random.dense(2, 32, 48), random.dense(2, 48, 32)]
    given = nvfp4.Experts(*map(torch.nn.Parameter, floats))
    assert_same_bytes(
        given.state_dict(), nvfp4.Experts(*([*map(nvfp4.quantize, w)] for w in floats)).state_dict()
    )


def test_it_keeps_one_copy_and_none_of_the_callers_memory(place):
    tensors = checkpoint(device=place)
    layer = nvfp4.Experts(*lists(tensors))
    out = layer(*inputs(place))
    for tensor in *tensors.values(), *layer.state_dict().values():
        tensor.view(-1).view(torch.uint8).zero_()
    assert torch.equal(layer(*inputs(place)), out)

    whole = nvfp4.Experts.empty(4, 256, 128, device=place)
    size = sum(buffer.untyped_storage().nbytes() for buffer in whole.buffers())
    assert 0 < size - 4 * 3 * 256 * 128 * 9 // 16 < 256 and not list(whole.parameters())


@pytest.mark.gpu
def test_filling_it_needs_room_for_few_experts_more():
    random = Random("cpu", guards=False)
    matrices = random.nvfp4(512, 1024), random.nvfp4(512, 1024), random.nvfp4(1024, 512)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    layer = nvfp4.Experts.empty(64, 1024, 512, device="cuda")
    for expert in range(64):
        layer.set_expert(expert, *matrices)
    assert torch.cuda.max_memory_allocated() - before < 1.1 * 64 * 3 * 512 * 1024 * 9 / 16


@conventions
def test_it_is_filled_one_expert_at_a_time(place, convention):
    layer = nvfp4.Experts.empty(EXPERTS, HIDDEN, INNER, convention=convention, device=place)
    for expert, matrices in enumerate(zip(*lists(checkpoint(convention)), strict=True)):
        assert layer(*inputs(place)).isnan().any()
        layer.set_expert(expert, *matrices)
    assert_same_layer(layer, module(convention).to(place), place)


@conventions
@pytest.mark.parametrize("quantize_input", [False, True])
@pytest.mark.parametrize("shards", [1, 5])
@pytest.mark.parametrize("start", ["another", "meta", "to_empty"])
def test_loading_gives_the_saved_layer(place, convention, quantize_input, shards, start):
    saved = module(convention, place, quantize_input=quantize_input)
    layer = module("modelopt", place, seed=1, quantize_input=quantize_input)
    if start != "another":
        layer.to("meta")
    if start == "to_empty":
        layer.to_empty(device=place)
    entries = list(torch.nn.Sequential(saved).state_dict().items())
    for shard in range(shards):  # each cuts through the projections
        part = dict(entries[shard::shards])
        result = torch.nn.Sequential(layer).load_state_dict(part, False, assign=start == "meta")
        assert not result.unexpected_keys and bool(result.missing_keys) == (shards > 1)
    assert_same_layer(layer, saved, place)


def test_a_layer_is_built_on_the_meta_device():
    with torch.device("meta"):
        floats = [torch.empty(EXPERTS, *shape) for shape in [(INNER, HIDDEN)] * 2]
        layer = nvfp4.Experts(*floats, torch.empty(EXPERTS, HIDDEN, INNER))
    assert layer(*inputs("meta")).shape == (7, HIDDEN)
    with pytest.warns(UserWarning, match="assign=True"):
        layer.load_state_dict(checkpoint())
    layer.load_state_dict(checkpoint(), assign=True)
    assert_same_layer(layer, module(), "cpu")


def test_a_strict_load_names_what_is_missing_or_unexpected():
    tensors = checkpoint() | {"3.up_proj.weight": torch.zeros(1), "0.up_proj.other": torch.zeros(1)}
    del tensors["1.down_proj.input_scale"], tensors["2.gate_proj.weight"]
    result = module().load_state_dict(tensors, strict=False)
    assert result.missing_keys == ["1.down_proj.input_scale", "2.gate_proj.weight"]
    assert result.unexpected_keys == ["3.up_proj.weight", "0.up_proj.other"]


@pytest.mark.parametrize(
    "key, tensor",
    [
        ("2.up_proj.bias", torch.ones(INNER)),
        ("2.up_proj.pre_quant_scale", torch.ones(HIDDEN)),
        ("2.up_proj.svdquant_lora_a", torch.ones(4, HIDDEN)),
        ("2.up_proj.weight_zero_point", torch.ones(1)),
        ("2.down_proj.weight", torch.zeros(INNER, HIDDEN // 2, dtype=torch.uint8)),
        ("2.down_proj.weight_scale_2", torch.tensor(0.0)),
    ],
)
def test_a_refused_load_changes_nothing(key, tensor):
    layer = module()
    with pytest.raises(RuntimeError, match=key):
        layer.load_state_dict(checkpoint(seed=1) | {key: tensor}, strict=False)
    assert_same_bytes(layer.state_dict(), checkpoint())


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"bias": torch.ones(INNER)}, "has a bias"),
        ({"pre_quant_scale": torch.ones(HIDDEN)}, "has a pre_quant_scale"),
        ({"lora_a": torch.ones(2, HIDDEN), "lora_b": torch.ones(INNER, 2)}, "has a lora_a"),
        ({"weight": nvfp4.quantize(torch.ones(INNER, HIDDEN), rht=True)}, "carries the random"),
        ({"weight": nvfp4.quantize(torch.ones(HIDDEN, INNER))}, f"is {HIDDEN} x {INNER}"),
        ({"input_scale": torch.tensor(torch.nan)}, "input_scale is nan"),
    ],
)
def test_what_it_cannot_apply_is_refused_by_name(change, cause):
    gate, up, down = lists(checkpoint())
    gate[2] = dataclasses.replace(gate[2], **change)
    with pytest.raises(ValueError, match=rf"gate\[2\].{cause}"):
        nvfp4.Experts(gate, up, down)


def test_bad_arguments_name_their_cause():
    gate, up, down = lists(checkpoint())
    for call, cause in [
        (lambda: nvfp4.Experts(gate[1:], up, down), "gate has 2, up has 3"),
        (lambda: nvfp4.Experts(None, [], []), "at least one"),
        (lambda: nvfp4.Experts(None, up[0], down), "up is a CheckpointLayer"),
        (lambda: nvfp4.Experts(None, torch.ones(3, 16), down), r"\[E, N, K\]"),
        (lambda: nvfp4.Experts(None, up, [*down[:2], "w"]), r"down\[2\]"),
        (lambda: nvfp4.Experts(gate, up, down, "swish"), "'silu', 'gelu'"),
        (lambda: nvfp4.Experts(gate, up, down, quantize_input="no"), "True or False"),
        (lambda: nvfp4.Experts.empty(1025, 16, 16), "from 1 to 1024"),
        (lambda: nvfp4.Experts.empty(2, 16, 24), "multiple of 16"),
        (lambda: module().set_expert(0, None, up[0], down[0]), "has a gate"),
        (lambda: module().get_expert(EXPERTS), "no expert 3"),
    ]:
        with pytest.raises((TypeError, ValueError, IndexError), match=cause):
            call()


@conventions
@pytest.mark.parametrize("route", ["constructor", "load"])
def test_a_useless_activation_scale_costs_one_warning(place, convention, route):
    tensors = checkpoint(convention, place)
    useless = [key for key in tensors if key.startswith("1.") and "input" in key]
    good = {key: tensor for key, tensor in tensors.items() if key not in useless}
    layers, layer = lists(good), module(convention, place, seed=1, quantize_input=True)
    with pytest.warns(UserWarning, match="and 2 more") as caught:
        if route == "load":
            layer.load_state_dict(tensors | {key: 0 * tensors[key] for key in useless})
        else:
            for each, scale in zip(layers, [0.0, torch.inf, 1e-40], strict=True):
                each[1].input_scale = torch.tensor(scale)
            layer = nvfp4.Experts(*layers, quantize_input=True)
    assert len(caught) == 1
    assert_same_layer(layer, nvfp4.Experts(*lists(good), quantize_input=True), place)


def test_gate_and_up_must_agree_on_their_inputs_scale():
    tensors = checkpoint() | {"1.up_proj.input_scale": torch.tensor(0.5)}
    assert_same_bytes(nvfp4.Experts(*lists(tensors)).state_dict(), tensors)
    with pytest.raises(ValueError, match="gate and up of expert 1"):
        nvfp4.Experts(*lists(tensors), quantize_input=True)
    layer = module(quantize_input=True)
    layer.load_state_dict(tensors)
    with pytest.raises(ValueError, match="gate and up of expert 1"):
        layer(*inputs())


def test_casts_and_moves_change_no_byte(place):
    layer, same = module(device=place), module(device=place)
    layer(*inputs(place))
    assert_same_layer(
        layer.half().type(torch.float64).to("cpu", torch.bfloat16).to(place), same, place
    )


def test_copies_and_pickles_hold_no_packed_weight(place):
    layer, file = module("compressed-tensors", place), io.BytesIO()
    layer(*inputs(place))
    assert layer.__getstate__()["_buffers"]["_down_scales"] is not None
    torch.save(layer, file)
    file.seek(0)
    with torch.serialization.safe_globals([nvfp4.Experts]):
        loaded = torch.load(file)
    for other in loaded, copy.deepcopy(layer):
        assert other._layer().down.layout == layer._layer().down.layout
        assert_same_layer(other, layer, place)
        other.load_state_dict(checkpoint(seed=1))
        assert not torch.equal(other(*inputs(place)), layer(*inputs(place)))
