"""Checkpoints, against the real compressed-tensors package and safetensors files."""

import dataclasses

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.quantize_cases import assert_same, assert_same_bits, wide
from tests.nvfp4.variants import backends

CONVENTIONS = {
    "modelopt": ("weight", "weight_scale_2", "input_scale"),
    "compressed-tensors": ("weight_packed", "weight_global_scale", "input_global_scale"),
}
conventions = pytest.mark.parametrize("convention", CONVENTIONS)


@pytest.fixture(scope="module")
def package():
    return pytest.importorskip("compressed_tensors")


def their_scheme(package):
    return package.quantization.preset_name_to_scheme("NVFP4A16", ["Linear"])


def their_state(package, weight):
    """Scales and codes, all made by compressed-tensors."""
    scheme, utils = their_scheme(package), package.quantization.utils
    global_scale = utils.generate_gparam(weight.min(), weight.max())
    low, high = weight.unflatten(1, (-1, 16)).aminmax(dim=-1)
    scales, _ = utils.calculate_qparams(low, high, scheme.weights, global_scale)
    state = {"weight": weight, "weight_scale": scales, "weight_global_scale": global_scale}
    return package.compressors.NVFP4PackedCompressor.compress(state, scheme)


def their_values(package, state):
    compressor = package.compressors.NVFP4PackedCompressor
    return compressor.decompress(state, their_scheme(package))["weight"]


def through_a_file(state, folder):
    files = pytest.importorskip("safetensors.torch")
    files.save_file(state, folder / "model.safetensors")
    return files.load_file(folder / "model.safetensors")


def assert_same_state(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_same_bits(actual[name], expected[name], name)


def layer_state(convention, prefix="up", size=1):
    weight = nvfp4.quantize(wide(12, 48) * size)
    layer = nvfp4.CheckpointLayer(weight, wide(1, 12)[0], torch.tensor(0.0123))
    return nvfp4.write_layer(layer, prefix, convention)


@pytest.mark.parametrize("device, variant", backends("dequantize"))
@pytest.mark.parametrize("size", [1.0, 0.013, 3584.0])
def test_their_weights_decode_to_their_values(package, device, variant, size, tmp_path):
    weight = wide(130, 464) * size
    state = through_a_file(their_state(package, weight), tmp_path)
    layer = nvfp4.read_layer(state)
    assert layer.convention == "compressed-tensors"
    values = nvfp4.dequantize(layer.weight.to(device), variant=variant).cpu()
    assert_same_bits(values, their_values(package, state))
    assert (values - weight).float().norm() < 0.1 * weight.float().norm()
    assert_same_state(nvfp4.write_layer(layer), state)


@pytest.mark.parametrize("block", [(1, 16), (16, 16)])
def test_they_read_our_weights(package, block, tmp_path):
    q = nvfp4.quantize(wide(144, 464) * 0.013, block=block)
    state = through_a_file(nvfp4.write_layer(q, convention="compressed-tensors"), tmp_path)
    values = their_values(package, state)
    assert_same_bits(values, nvfp4.dequantize(nvfp4.read_layer(state).weight))
    # They divide where `q` multiplies, which moves a value by at most one rounding.
    torch.testing.assert_close(values, nvfp4.dequantize(q), rtol=2**-7, atol=0)


def test_their_converter_reads_our_modelopt_layer(package):
    converters = pytest.importorskip("compressed_tensors.entrypoints.convert.converters")
    converter = converters.ModelOptNvfp4Converter(targets=["up"])
    converted = converter.process(layer_state("modelopt"))
    expected = layer_state("compressed-tensors")
    assert_same_state({k: v.reshape(expected[k].shape) for k, v in converted.items()}, expected)


@pytest.mark.parametrize(
    "convention, stored, factor",
    [("modelopt", 3584.0, 3584.0), ("compressed-tensors", 3584.0, 1 / 3584)],
)
def test_which_way_the_global_scales_apply(convention, stored, factor):
    codes, weight_scale, input_scale = CONVENTIONS[convention]
    state = {
        codes: torch.full((1, 8), 0xF2, dtype=torch.uint8),  # 1, then -6
        "weight_scale": torch.tensor([[0.5]]).to(torch.float8_e4m3fn),
        weight_scale: torch.tensor(stored),
        input_scale: torch.tensor(stored),
    }
    layer = nvfp4.read_layer(state)
    values = nvfp4.dequantize(layer.weight, torch.float32)[0, :2].tolist()
    assert values == pytest.approx([0.5 * factor, -3 * factor])
    assert layer.weight.global_scale.item() == layer.input_scale.item() == pytest.approx(factor)


@conventions
def test_a_loaded_scale_is_written_back_unchanged(convention):
    candidates = torch.arange(1.0, 100.0) / 7
    awkward = candidates[candidates.reciprocal().reciprocal() != candidates][:1].clone()
    state = layer_state(convention) | {f"up.{key}": awkward for key in CONVENTIONS[convention][1:]}
    layer = nvfp4.read_layer(state, "up.")
    layer.weight = layer.weight.with_layout("swizzled").to("cpu")
    assert_same_state(nvfp4.write_layer(layer, "up"), state)


def test_a_whole_checkpoint_keeps_each_shards_scale(tmp_path):
    state = {"norm.weight": torch.ones(4), "head.weight": torch.ones(4, 16).to(torch.float8_e4m3fn)}
    shards = {"attn.q": "modelopt", "attn.k": "modelopt", "attn.v": "compressed-tensors"}
    for size, (name, convention) in enumerate(shards.items(), 1):
        state |= layer_state(convention, name, size)
    layers = nvfp4.read_checkpoint(through_a_file(state, tmp_path))
    assert {name: layer.convention for name, layer in layers.items()} == shards
    assert len({layer.weight.global_scale.item() for layer in layers.values()}) == 3
    assert_same(layers["attn.k"].weight, nvfp4.quantize(wide(12, 48) * 2, layout="linear"))


def test_splits_can_be_saved(tmp_path):
    pairs = nvfp4.split_quantize(wide(48, 32), [16, 32], layout="linear")
    state = nvfp4.write_layer(pairs[0][0], "a") | nvfp4.write_layer(pairs[1][0], "b")
    assert_same(nvfp4.read_layer(through_a_file(state, tmp_path), "b").weight, pairs[1][0])


@conventions
@pytest.mark.parametrize(
    "which, value, message",
    [
        (1, 0.0, "is 0;"),
        (1, torch.inf, "is inf;"),
        *((which, -1.0, "is -1;") for which in (1, 2)),
        *((which, torch.nan, "is nan;") for which in (1, 2)),
        *((which, [1.0, 2.0, 1.0], "holds 3 different scales") for which in (1, 2)),
        *((which, 3, "is torch.int64") for which in (1, 2)),
    ],
)
def test_a_bad_global_scale_is_refused_by_name(convention, which, value, message):
    name = f"up.{CONVENTIONS[convention][which]}"
    with pytest.raises(ValueError, match=f"{name} {message}"):
        nvfp4.read_checkpoint(layer_state(convention) | {name: torch.tensor(value)})


@conventions
def test_a_missing_tensor_is_refused_by_name(convention):
    for key in *CONVENTIONS[convention][:2], "weight_scale":
        state = layer_state(convention)
        del state[f"up.{key}"]
        with pytest.raises(ValueError, match=f"lacks up.{key},"):
            nvfp4.read_checkpoint(state)


@conventions
@pytest.mark.parametrize(
    "key, tensor, message",
    [
        ("weight_scale", torch.full((12, 3), 0x7F, dtype=torch.uint8), "holds NaN"),
        ("weight_scale", torch.zeros(12, 3), "is all zero"),
        ("weight_scale", torch.full((12, 3), 1.01), "is torch.float32 and holds values"),
        ("weight_scale", torch.ones(128, 4), r"is \(128, 4\)"),
        ("weight_scale", torch.ones(12, 3, dtype=torch.int8), "is torch.int8; view its bytes"),
        ("bias", torch.ones(3), r"is \(3,\)"),
        ("pre_quant_scale", torch.ones(12), r"is torch.float32 \(12,\); it must be floats \(48,\)"),
        ("pre_quant_scale", torch.full((48,), torch.nan), "holds NaN"),
        ("svdquant_lora_a", torch.ones(4, 48), r"is \(4, 48\) and up.svdquant_lora_b is missing"),
    ],
)
def test_other_bad_tensors_are_refused_by_name(convention, key, tensor, message):
    with pytest.raises(ValueError, match=f"up.{key} {message}"):
        nvfp4.read_layer(layer_state(convention) | {f"up.{key}": tensor}, "up")


def test_what_is_not_a_flat_state_dict_is_refused():
    state = layer_state("modelopt")
    stacked = {name.replace("up.", "experts.up_proj_"): tensor for name, tensor in state.items()}
    for function, argument, message in [
        (nvfp4.read_checkpoint, "model.safetensors", "state_dict is a str; pass tensors by name"),
        (nvfp4.read_checkpoint, {"model": state, "step": 3}, r"pass state_dict\['model'\]"),
        (nvfp4.read_checkpoint, stacked, "experts.up_proj_weight_scale_2 belongs to experts"),
        (nvfp4.read_checkpoint, state | {"up.weight_scale_2": 0.5}, "weight_scale_2 is a float"),
        (nvfp4.read_layer, torch.nn.Linear(16, 16), "state_dict is a Linear"),
        (nvfp4.read_layer, state, "a prefix such as 'up'"),
        (nvfp4.write_layer, torch.ones(16, 16), "layer is a Tensor"),
        (nvfp4.CheckpointLayer, torch.ones(16, 16), "weight is a Tensor"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            function(argument)


def test_codes_may_have_torchs_fp4_dtype():
    state = layer_state("modelopt")
    expected = nvfp4.read_layer(state, "up").weight
    codes = state["up.weight"] = state["up.weight"].view(torch.float4_e2m1fn_x2)
    assert_same(nvfp4.read_checkpoint(state)["up"].weight, expected)
    assert_same(dataclasses.replace(expected, data=codes), expected)


def test_a_changed_scale_overrides_the_stored_divisor():
    state = layer_state("compressed-tensors") | {"up.input_global_scale": torch.tensor([3583.0])}
    layer = nvfp4.read_layer(state, "up")
    before = nvfp4.dequantize(layer.weight, torch.float32)
    layer.weight.global_scale, layer.input_scale = 2 * layer.weight.global_scale, torch.tensor(0.25)
    torch.testing.assert_close(nvfp4.dequantize(layer.weight, torch.float32), 2 * before)
    written = nvfp4.write_layer(layer)
    torch.testing.assert_close(written["weight_global_scale"], state["up.weight_global_scale"] / 2)
    assert written["input_global_scale"].tolist() == [4.0]


def test_detecting_or_stating_the_convention():
    mixed = layer_state("modelopt") | layer_state("compressed-tensors")
    with pytest.raises(ValueError, match="state its convention="):
        nvfp4.read_layer(mixed, "up")
    assert nvfp4.read_layer(mixed, "up", "Compressed_Tensors").convention == "compressed-tensors"
    with pytest.raises(ValueError, match=r"no NVFP4 layer at 'down\.'"):
        nvfp4.read_layer(mixed, "down")
    with pytest.raises(ValueError, match="convention is 'awq'"):
        nvfp4.read_layer(mixed, "up", "awq")


@conventions
def test_equal_shard_scales_and_widened_block_scales_load(convention):
    state = layer_state(convention)
    expected = nvfp4.read_layer(state, "up").weight
    name = f"up.{CONVENTIONS[convention][1]}"
    state[name] = state[name].repeat(3)
    state["up.weight_scale"] = state["up.weight_scale"].bfloat16()
    assert_same_bits(
        nvfp4.dequantize(nvfp4.read_layer(state, "up").weight), nvfp4.dequantize(expected)
    )


@pytest.mark.parametrize("options", [{"rht": True}, {"columnwise": True}])
def test_what_a_checkpoint_cannot_record_is_refused(options):
    with pytest.raises(ValueError, match="a checkpoint cannot record"):
        nvfp4.write_layer(nvfp4.quantize(wide(16, 16), **options))
