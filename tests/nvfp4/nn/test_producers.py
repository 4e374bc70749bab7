"""What real checkpoints hold beside the weight is applied, or refused by name."""

import json

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.nn.layers import assert_same_bytes, checkpoint, conventions, inputs, on_each_device
from tests.nvfp4.products import Random, check, exact
from tests.tools import ROOT

DATA = ROOT / "tests/data/checkpoints"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def prefixed(tensors, prefix="up."):
    return {prefix + key: tensor for key, tensor in tensors.items()}


def mark(**settings):
    return torch.tensor(list(json.dumps(settings).encode()), dtype=torch.uint8)


def swizzled(tensors, high_nibble_first):
    """Scale (r, c) goes where cuBLAS's manual puts it."""
    rows, blocks = tensors["weight_scale"].shape
    across = -(-blocks // 4)
    r, c = torch.arange(rows)[:, None], torch.arange(blocks)
    scales = torch.zeros(-(-rows // 128) * 128, 4 * across, dtype=torch.uint8)
    offsets = (r // 128 * across + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4
    scales.view(-1)[offsets] = tensors["weight_scale"].view(torch.uint8)
    codes = tensors["weight"]
    codes = codes % 16 * 16 + codes // 16 if high_nibble_first else codes
    return tensors | {"weight": codes, "weight_scale": scales.view(torch.float8_e4m3fn)}


@pytest.mark.parametrize("folder", ["dense-modelopt", "moe-compressed-tensors"])
def test_whole_models_from_the_real_producers(folder):
    state = pytest.importorskip("safetensors.torch").load_file(DATA / folder / "model.safetensors")
    layers = nvfp4.read_checkpoint(state)
    assert len(layers) == sum(name.endswith(".weight_scale") for name in state) > 0
    for name, layer in layers.items():
        assert layer.input_scale is not None
        written = prefixed(nvfp4.Linear(layer).state_dict(), f"{name}.")
        assert_same_bytes(written, {key: state[key] for key in written})


HEADER = {"_quantization_metadata": json.dumps({"layers": {"up": {"format": "nvfp4"}}})}


@pytest.mark.parametrize(
    "high_first, extra, options",
    [
        (True, {"comfy_quant": mark(format="nvfp4", full_precision_matrix_mult=True)}, {}),
        (True, {}, {"metadata": HEADER}),
        (True, {}, {"convention": "ComfyUI"}),
        (False, {}, {"convention": "modelopt-swizzled", "metadata": HEADER}),
    ],
)
def test_other_orders_of_codes_and_scales(high_first, extra, options):
    tensors = checkpoint("modelopt")
    state = prefixed(swizzled(tensors, high_first) | extra)
    assert_same_bytes(nvfp4.write_layer(nvfp4.read_checkpoint(state, **options)["up"]), tensors)


def test_a_layer_loads_comfyuis_tensors_only_together(place):
    tensors, layer = checkpoint("modelopt"), nvfp4.Linear(checkpoint("modelopt", place, seed=1))
    comfy = swizzled(tensors, True) | {"comfy_quant": mark(format="nvfp4")}
    layer.load_state_dict(comfy)
    assert_same_bytes(layer.state_dict(), tensors)
    with pytest.raises(RuntimeError, match="comfy_quant came without the codes"):
        layer.load_state_dict({"comfy_quant": comfy["comfy_quant"]}, strict=False)


@pytest.mark.parametrize(
    "settings, options, message",
    [
        (mark(format="mxfp8"), {}, "up.comfy_quant has format='mxfp8'"),
        (mark(format="nvfp4", convrot=True), {}, "up.comfy_quant has convrot=True"),
        (mark()[:1], {}, "up.comfy_quant does not hold a JSON object"),
        (mark(format="nvfp4"), {"convention": "modelopt"}, "says that this layer is ComfyUI's"),
        (None, {"metadata": HEADER | {"quantization_config": "{}"}}, "enable_swizzle_layout"),
        (None, {}, "unless convention= is 'comfyui' or 'modelopt-swizzled'"),
    ],
)
def test_an_unclear_order_is_refused(settings, options, message):
    extra = {} if settings is None else {"comfy_quant": settings}
    with pytest.raises(ValueError, match=message):
        nvfp4.read_checkpoint(prefixed(swizzled(checkpoint("modelopt"), True) | extra), **options)


@conventions
@pytest.mark.parametrize("quantize_input", [False, True])
def test_awqs_scale_and_the_low_rank_term_are_applied(place, convention, quantize_input):
    """As ModelOpt's SVDQuantLinear: both products take the scaled input, and one quantizes it."""
    tensors = checkpoint(convention, place, terms=True)
    x = inputs(place)
    scaled = x * tensors["pre_quant_scale"]
    plain = {key: value for key, value in tensors.items() if key in checkpoint(convention)}
    low_rank = scaled @ tensors["svdquant_lora_a"].T @ tensors["svdquant_lora_b"].T
    expected = nvfp4.Linear(plain, None, quantize_input)(scaled) + low_rank
    layer = nvfp4.Linear(tensors, None, quantize_input)
    assert torch.equal(layer(x), expected)
    assert_same_bytes(layer.state_dict(), tensors)
    tensors["input_quantizer._pre_quant_scale"] = tensors.pop("pre_quant_scale")
    assert torch.equal(nvfp4.Linear(tensors, None, quantize_input)(x), expected)


@conventions
@pytest.mark.parametrize(
    "key, value", [("input_scale", 0.25), ("input_scale_2", 0.25), ("input_global_scale", 4.0)]
)
def test_an_activation_scale_under_any_name(convention, key, value):
    tensors = {name: t for name, t in checkpoint(convention).items() if "input" not in name}
    tensors[key] = torch.tensor(value)
    assert nvfp4.read_layer(tensors).input_scale == 0.25
    other = "input_scale" if key != "input_scale" else "input_scale_2"
    with pytest.raises(ValueError, match="name one thing but differ"):
        nvfp4.read_layer(tensors | {other: torch.tensor(0.5)})


@on_each_device
@pytest.mark.parametrize("is_divisor", [False, True])
def test_a_stored_activation_scale_is_used_to_the_bit(device, is_divisor):
    """The scales are ones that an amax made from them does not give back."""
    candidates = torch.arange(300.0, 400.0) / 7
    stored = candidates if is_divisor else candidates.reciprocal()
    encode, decode = (stored, 1 / stored) if is_divisor else (1 / stored, stored)
    through_amax = torch.tensor(2688.0) / (decode * 2688)
    lost = ((through_amax != encode) & (1 / through_amax != decode)).nonzero()[:3, 0]
    assert len(lost) == 3
    x, key = inputs("cpu", 40), "input_global_scale" if is_divisor else "input_scale"
    tensors = checkpoint("compressed-tensors" if is_divisor else "modelopt", device)
    for i in lost:
        layer = nvfp4.Linear(tensors | {key: stored[i].to(device)}, quantize_input=True)
        results = []

        class Watch(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None, results=results):
                if func is torch.ops.archflags_nvfp4.gemm.default:
                    results += args[:3]
                return func(*args, **kwargs or {})

        with Watch():
            out = layer(x.to(device))
        q = nvfp4.QuantizedTensor(*results, "swizzled")
        check(out, q, nvfp4.read_layer(tensors).weight, layer.bias)
        q = q.to("cpu").with_layout("linear")
        block_amax = x.float().unflatten(1, (-1, 16)).abs().amax(-1)
        scales = (block_amax * (encode[i] * torch.tensor(1 / 6))).to(torch.float8_e4m3fn)
        assert q.global_scale == decode[i] and torch.equal(q.scales, scales.view(torch.uint8))
        assert (exact(q) - x).norm() < 0.11 * x.double().norm()


@conventions
@pytest.mark.parametrize("value", [0.0, torch.inf, 1e-42, 3.4e38])
def test_an_uncalibrated_expert_measures_its_input(convention, value):
    good = checkpoint(convention)
    (key,) = [name for name in good if "input" in name]
    bad = good | {key: torch.tensor([value])}
    state = prefixed(good, "experts.0.") | prefixed(bad, "experts.1.") | prefixed(bad, "experts.2.")
    with pytest.warns(UserWarning, match=f"experts.1.{key} and 1 more") as caught:
        layers = nvfp4.read_checkpoint(state)
    assert [each.filename for each in caught] == [__file__]
    assert [layer.input_scale is None for layer in layers.values()] == [False, True, True]
    by_hand = nvfp4.CheckpointLayer(layers["experts.1"].weight, input_scale=torch.tensor(value))
    with pytest.warns(UserWarning, match="input_scale is zero"):
        assert "input_scale" not in nvfp4.Linear(by_hand).state_dict()
    loaded, x = nvfp4.Linear(good, quantize_input=True), inputs("cpu")
    with pytest.warns(UserWarning, match="will measure each input"):
        loaded.load_state_dict(bad)
    check(loaded(x), nvfp4.quantize(x), layers["experts.1"].weight, loaded.bias)


@conventions
@pytest.mark.parametrize(
    "key",
    [
        "R4_input.weight",
        "u_output.weight",
        "R4_input.perm",
        "weight_zero_point",
        "weight_g_idx",
        "output_scale",
        "smooth_factor",
        "lora_A.default.weight",
        "adapter.k_scale",
    ],
)
def test_whatever_else_lies_under_a_layer_is_refused_by_name(convention, key):
    state = prefixed(checkpoint(convention) | {key: torch.ones(16, 16)})
    for read in nvfp4.read_checkpoint, lambda state: nvfp4.read_layer(state, "up"):
        with pytest.raises(ValueError, match=f"^up.{key} is"):
            read(state)


def test_a_rotation_under_another_layer_may_be_tied_to_this_one():
    state = prefixed(checkpoint("compressed-tensors")) | {"attn_output.weight": torch.ones(4, 4)}
    nvfp4.read_layer(state, "up")
    state |= {"first.weight": torch.ones(4, 16), "first.R4_input.weight": torch.ones(16, 16)}
    with pytest.raises(ValueError, match=r"first\.R4_input\.weight is a rotation"):
        nvfp4.read_layer(state, "up")


def test_what_is_known_to_be_harmless_is_passed_over():
    tensors = checkpoint("modelopt")
    beside = dict.fromkeys(["k_scale", "v_scale", "output_scale"], torch.tensor(0.1))
    beside |= {"weight_shape": torch.tensor([130, 464]), "weight_zero_point": torch.zeros(130, 29)}
    fp8 = {"weight": torch.ones(4, 16).to(torch.float8_e4m3fn), "weight_scale": torch.ones(())}
    state = prefixed(tensors | beside, "attn.k_proj.") | prefixed(fp8, "attn.k_proj_2.")
    layers = nvfp4.read_checkpoint(state | prefixed(tensors, "lm_head."))
    assert list(layers) == ["attn.k_proj", "lm_head"]
    assert_same_bytes(nvfp4.write_layer(layers["attn.k_proj"]), tensors)


def test_a_rotation_that_compressed_tensors_applies_is_refused():
    transform = pytest.importorskip("compressed_tensors.transform")
    model = torch.nn.ModuleDict({"up": torch.nn.Linear(32, 32)})
    where = transform.TransformArgs(targets=["Linear"], location="input")
    scheme = transform.TransformScheme(type="hadamard", apply=[where])
    transform.apply_transform_config(model, transform.TransformConfig(config_groups={"R": scheme}))
    state = {name: t for name, t in model.state_dict().items() if name != "up.weight"}
    state |= nvfp4.write_layer(Random("cpu").nvfp4(32, 32), "up", "compressed-tensors")
    with pytest.raises(ValueError, match="is a rotation"):
        nvfp4.read_checkpoint(state)
