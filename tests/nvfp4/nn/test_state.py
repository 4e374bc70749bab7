"""A Linear's state, through every way that torch and its ecosystem load and lend a module's."""

import copy
import itertools

import pytest
import torch
from torch.func import functional_call

import archflags_nvfp4 as nvfp4
from tests.nvfp4.nn.layers import assert_same_bytes, checkpoint, conventions, inputs
from tests.nvfp4.products import Random, check

both_modes = pytest.mark.parametrize("quantize_input", [False, True])


def make(convention, place, seed=0, quantize_input=False):
    return nvfp4.Linear(checkpoint(convention, place, seed, terms=True), None, quantize_input)


def assert_same_layer(actual, expected):
    assert_same_bytes(actual.state_dict(), expected.state_dict())
    x = inputs(expected.weight.device)
    assert torch.equal(actual(x), expected(x))


@pytest.mark.parametrize("convention", ["modelopt", "compressed-tensors"])
def test_the_state_dict_is_the_checkpoint(place, convention):
    tensors = checkpoint(convention)
    assert_same_bytes(nvfp4.Linear(tensors).to(place).state_dict(), tensors)


def test_loading_replaces_the_weight_in_place(place):
    source = checkpoint("modelopt", place)
    untouched = copy.deepcopy(source)
    model = torch.nn.Sequential(nvfp4.Linear(source))
    address = model[0]._data.data_ptr()
    other = checkpoint("compressed-tensors", seed=1)
    model.load_state_dict({f"0.{name}": tensor for name, tensor in other.items()})
    assert_same_bytes(model[0].state_dict(), other)
    assert_same_bytes(source, untouched)
    assert model[0]._data.data_ptr() == address


def test_loads_into_a_module_on_the_meta_device(place):
    tensors = checkpoint("modelopt", place)
    assigned, emptied = (nvfp4.Linear(checkpoint("modelopt", seed=1)).to("meta") for _ in range(2))
    assigned.load_state_dict(tensors, assign=True)
    emptied.to_empty(device=place).load_state_dict(tensors)
    x = Random(place).dense(3, 464)
    for module in (assigned, emptied):
        check(module(x), x, nvfp4.read_layer(tensors).weight, tensors["bias"])


def test_an_empty_model_loads_file_by_file():
    """A file that lacks a layer must not make that layer judge its uninitialized scales."""
    tensors = checkpoint("modelopt")
    model = torch.nn.Sequential(nvfp4.Linear(tensors), nvfp4.Linear(tensors))
    for buffer in model.to_empty(device="cpu").buffers():
        buffer.zero_()
    files = [{f"{index}.{name}": tensor for name, tensor in tensors.items()} for index in (0, 1)]
    for file, other in files, files[::-1]:
        assert set(model.load_state_dict(file, strict=False).missing_keys) == set(other)
    assert_same_bytes(model.state_dict(), files[0] | files[1])


def test_loading_names_what_does_not_fit():
    tensors = checkpoint("modelopt")
    module = nvfp4.Linear(tensors)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*extra"):
        module.load_state_dict({**tensors, "extra": torch.ones(1)})
    with pytest.raises(RuntimeError, match=r"Missing key.*weight_scale_2"):
        module.load_state_dict({k: v for k, v in tensors.items() if k != "weight_scale_2"})
    with pytest.raises(RuntimeError, match=r"12 x 16 values.*130 x 464"):
        module.load_state_dict(nvfp4.write_layer(Random("cpu").nvfp4(12, 16)))
    assert sorted(module.load_state_dict({}, strict=False).missing_keys) == sorted(tensors)
    assert_same_bytes(module.state_dict(), tensors)


@conventions
@both_modes
def test_writing_into_the_state_dict_changes_all_or_nothing(
    place, is_live, convention, quantize_input
):
    layer, before, saved = (make(convention, place, seed, quantize_input) for seed in (0, 0, 1))
    state = layer.state_dict()
    for name, tensor in saved.state_dict().items():
        state[name].copy_(tensor)
    assert_same_layer(layer, saved if is_live else before)
    layer.load_state_dict(state)
    assert_same_layer(layer, saved)


@conventions
@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")
def test_distributed_checkpoint_fills_an_empty_layer(place, is_live, convention, tmp_path):
    dcp = pytest.importorskip("torch.distributed.checkpoint")
    saved, layer = make(convention, place), make(convention, "cpu", 1).to("meta")
    dcp.save(saved.state_dict(), checkpoint_id=tmp_path)
    for buffer in layer.to_empty(device=place).buffers():
        buffer.flatten().view(torch.uint8).fill_(0xFF)
    state = layer.state_dict()
    dcp.load(state, checkpoint_id=tmp_path)
    if not is_live:
        layer.load_state_dict(state)
    assert_same_layer(layer, saved)


@pytest.mark.parametrize("start", ["filled", "rubbish", "meta"])
@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("old", ["modelopt", "compressed-tensors"])
@conventions
@both_modes
def test_shards_may_be_cut_between_any_two_tensors(
    place, start, order, old, convention, quantize_input
):
    layer, saved = make(old, place, 1, quantize_input), make(convention, place, 0, quantize_input)
    if start == "meta":
        layer.to("meta")
    if start == "rubbish":  # as to_empty() may leave it
        for buffer in layer.buffers():
            buffer.flatten().view(torch.uint8).fill_(0xFF)
    for name, tensor in order(saved.state_dict().items()):
        result = layer.load_state_dict({name: tensor}, strict=False, assign=start == "meta")
        assert name not in result.missing_keys and not result.unexpected_keys
    assert_same_layer(layer, saved)
    assert layer._data.shape == saved._data.shape


def test_hugging_face_shards_load(place, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    saved, model = (torch.nn.Sequential(make("modelopt", place, seed)) for seed in (0, 1))
    hub.save_torch_model(saved, tmp_path, max_shard_size=4000)
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    hub.load_torch_model(model, tmp_path)
    assert_same_layer(model[0], saved[0])


@conventions
def test_a_strict_load_reports_each_missing_key_and_the_layer_keeps_it(place, convention):
    layer = make(convention, place)
    state = copy.deepcopy(layer.state_dict())
    for name in state:
        with pytest.raises(RuntimeError, match=rf'Missing key\(s\) in state_dict: "{name}"\. '):
            layer.load_state_dict({key: value for key, value in state.items() if key != name})
        assert_same_bytes(layer.state_dict(), state)


def test_a_load_brings_the_terms_that_the_layer_lacked(place):
    layer, saved = (
        nvfp4.Linear(torch.nn.Linear(464, 130).to(place, torch.bfloat16)),
        make("modelopt", place),
    )
    layer.load_state_dict(saved.state_dict())
    assert_same_layer(layer, saved)


@pytest.mark.parametrize("key", ["R4_input.weight", "weight_zero_point"])
def test_even_a_lenient_load_refuses_what_changes_the_result(key):
    layer, other = make("modelopt", "cpu"), checkpoint("modelopt", seed=1)
    with pytest.raises(RuntimeError, match=f"{key} is not supported"):
        layer.load_state_dict(other | {key: torch.ones(16, 16)}, strict=False)
    assert_same_layer(layer, make("modelopt", "cpu"))


def test_assigning_shares_memory_and_copying_to_meta_warns():
    tensors, layer = checkpoint("modelopt"), nvfp4.Linear(checkpoint("modelopt")).to("meta")
    del tensors["bias"]
    with pytest.warns(UserWarning, match="pass assign=True"):
        layer.load_state_dict(tensors, strict=False)
    layer.load_state_dict(tensors, strict=False, assign=True)
    assert layer.weight.data.data_ptr() == tensors["weight"].data_ptr()


@conventions
@both_modes
def test_functional_call_takes_attributes_or_a_state_dict(place, convention, quantize_input):
    layer, before, other = (make(convention, place, seed, quantize_input) for seed in (0, 0, 1))
    model, x = torch.nn.Sequential(layer), inputs(place)
    attributes = dict(other.named_parameters()) | dict(other.named_buffers())
    for tensors in attributes, other.state_dict():
        given = {f"0.{name}": tensor for name, tensor in tensors.items()}
        torch.testing.assert_close(functional_call(model, given, x), other(x))
        assert_same_layer(layer, before)
    one = {"weight_scale": other.state_dict()["weight_scale"]}
    mixed = nvfp4.Linear(before.state_dict() | one, None, quantize_input)
    torch.testing.assert_close(functional_call(layer, one, x), mixed(x))
    assert layer._given is None


def test_functional_call_takes_the_other_convention_and_new_terms(place):
    layer, other = nvfp4.Linear(checkpoint("modelopt", place)), make("compressed-tensors", place, 1)
    x = inputs(place)
    torch.testing.assert_close(functional_call(layer, other.state_dict(), x), other(x))
    assert layer._given is None and not hasattr(layer, "pre_quant_scale")


@conventions
def test_torchs_distributed_state_dict_finds_each_key_as_an_attribute(place, convention):
    tools = pytest.importorskip("torch.distributed.checkpoint.state_dict")
    saved, model = (torch.nn.Sequential(make(convention, place, seed)) for seed in (0, 1))
    tools.set_model_state_dict(model, tools.get_model_state_dict(saved))
    assert_same_layer(model[0], saved[0])
    model[0].input_scale = "a note"  # what is no tensor is an attribute like any other
    assert_same_layer(model[0], saved[0])


def held_bytes(model):
    tensors = itertools.chain(model.parameters(), model.buffers())
    return sum(tensor.nbytes for tensor in tensors if not tensor.is_meta)


@pytest.mark.parametrize("how", ["cpu", "buffers", "disk", "device_map"])
def test_accelerate_offloads_the_weight(place, how, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    last = nvfp4.Linear(Random("cpu").nvfp4(32, 464))  # it has no parameter at all
    widen = torch.nn.Linear(130, 464, dtype=torch.bfloat16)
    model = torch.nn.Sequential(make("compressed-tensors", "cpu"), widen, last)
    before, x = copy.deepcopy(model), inputs(place)
    expected = copy.deepcopy(model).to(place)(x)
    if how in ("disk", "device_map") and not writes_float8(accelerate, tmp_path):
        pytest.skip("this accelerate cannot write float8 to disk")
    if how == "disk":
        accelerate.disk_offload(model, tmp_path, torch.device(place))
    elif how == "device_map":
        main = 0 if place == "cuda" else place
        accelerate.dispatch_model(
            model, {"0": main, "1": main, "2": "disk"}, main, offload_dir=tmp_path
        )
    else:
        accelerate.cpu_offload(model, torch.device(place), offload_buffers=how == "buffers")
    for _ in range(2):
        torch.testing.assert_close(model(x), expected, rtol=0.02, atol=0.02)
        assert held_bytes(last if how == "device_map" else model) == 0
    assert (last.weight.shape, last.weight.dtype) == ((32, 464), torch.bfloat16)
    if how == "device_map":
        assert model[0]._data.shape == make("modelopt", place)._data.shape  # packed, if it can be
    accelerate.hooks.remove_hook_from_submodules(model)
    assert_same_bytes(model.state_dict(), before.state_dict())


def writes_float8(accelerate, folder):
    try:
        accelerate.utils.offload_weight(torch.zeros(1, dtype=torch.float8_e4m3fn), "probe", folder)
    except TypeError:
        return False
    return True
