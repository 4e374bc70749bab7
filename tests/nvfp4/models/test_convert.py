"""quantize_model, save_model and the command that does both."""

import copy
import json
import weakref

import pytest
import torch
import transformers

import archflags_nvfp4 as nvfp4
from archflags_nvfp4.__main__ import main
from archflags_nvfp4._models import convert, files
from tests.nvfp4.models.folders import (
    DATA,
    PRODUCED,
    SIZES,
    assert_near,
    config_of,
    decoded_logits,
    logits,
    quantized,
    tensors_of,
    tiny,
    write,
)
from tests.nvfp4.nn.layers import assert_same_bytes, conventions, on_each_device


@on_each_device
@pytest.mark.parametrize("name", SIZES)
def test_a_model_is_quantized_saved_and_loaded(name, device, tmp_path):
    model = tiny(name).to(device)
    before = logits(model)
    assert nvfp4.quantize_model(model) is model
    after = logits(model)
    assert 0.02 < (after - before).norm() / before.norm() < 0.3
    for convention in "modelopt", "compressed-tensors":
        nvfp4.save_model(model, tmp_path / convention, convention)
        loaded = nvfp4.load_model(tmp_path / convention, device)
        assert quantized(loaded) == quantized(model)
        assert_near(logits(loaded), after)
    if name not in ("gpt2", "granitemoe", "llama4_text"):  # transformers cannot read those back
        assert_near(after, decoded_logits(tmp_path / "modelopt", tmp_path / "decoded"))


@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_transformers_with_compressed_tensors_agrees(name, tmp_path):
    pytest.importorskip("compressed_tensors")
    model = nvfp4.quantize_model(tiny(name))
    nvfp4.save_model(model, tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert not quantized(theirs)
    assert_near(logits(theirs), logits(model))


@pytest.mark.parametrize("name", ["qwen3_moe", "mixtral"])
def test_compressed_tensors_reads_our_experts(name, tmp_path):
    """transformers itself leaves the global scale out of any NVFP4 expert that it decompresses."""
    package = pytest.importorskip("compressed_tensors")
    model = nvfp4.quantize_model(tiny(name))
    nvfp4.save_model(model, tmp_path)
    config, tensors = config_of(tmp_path), tensors_of(tmp_path)
    settings = package.quantization.QuantizationConfig(**config.pop("quantization_config"))
    compressor = package.compressors.BaseCompressor.get_value_from_registry(settings.format)
    for layer in [key.removesuffix("weight_packed") for key in tensors if "weight_packed" in key]:
        keys = "weight_packed", "weight_scale", "weight_global_scale"
        state = {key: tensors.pop(layer + key) for key in keys}
        values = compressor.decompress(state, settings.config_groups["group_0"])["weight"]
        tensors[layer + "weight"] = values
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        write(tmp_path / "t", config, tensors)
    )
    assert_near(logits(theirs), logits(model))


@on_each_device
@pytest.mark.parametrize("name", PRODUCED)
def test_a_loaded_checkpoint_saves_back_with_the_same_bytes(name, device, tmp_path):
    settings = config_of(DATA / name)["quantization_config"]
    nvfp4.save_model(nvfp4.load_model(DATA / name, device), tmp_path, settings["quant_method"])
    assert_same_bytes(tensors_of(tmp_path), tensors_of(DATA / name))
    assert config_of(tmp_path)["quantization_config"] == settings


@pytest.mark.parametrize(
    "name, convention",
    [
        ("dense-modelopt", "compressed-tensors"),
        ("moe-compressed-tensors", "modelopt"),
        ("llama4-modelopt", "compressed-tensors"),
    ],
)
def test_a_checkpoint_in_another_form_keeps_its_activation_scales(name, convention, tmp_path):
    model = nvfp4.load_model(DATA / name, "cpu", quantize_input=True)
    nvfp4.save_model(model, tmp_path, convention)
    (group,) = config_of(tmp_path)["quantization_config"]["config_groups"].values()
    assert group["input_activations"]["num_bits"] == 4
    assert (tmp_path / "hf_quant_config.json").exists() == (convention == "modelopt")
    assert_near(logits(nvfp4.load_model(tmp_path, "cpu", quantize_input=True)), logits(model))


def test_a_changed_expert_is_saved_in_its_stack_or_refused(tmp_path):
    model = nvfp4.load_model(DATA / "llama4-modelopt", "cpu")
    experts = next(module for module in model.modules() if isinstance(module, nvfp4.Experts))
    before = logits(model)
    first, second = experts.get_expert(0), experts.get_expert(1)
    experts.set_expert(0, *second)
    experts.set_expert(1, *first)
    nvfp4.save_model(model, tmp_path / "swapped", "modelopt")
    saved = logits(nvfp4.load_model(tmp_path / "swapped", "cpu"))
    assert torch.equal(saved, logits(model)) and not torch.equal(saved, before)

    experts.set_expert(0, *(nvfp4.quantize(torch.randn(each.weight.shape)) for each in first))
    with pytest.raises(ValueError, match=r"no longer agree on .*weight_scale_2"):
        nvfp4.save_model(model, tmp_path / "changed", "modelopt")


def test_layers_that_servers_fuse_share_a_global_scale(tmp_path):
    model = tiny("mixtral")
    attention = model.model.layers[0].self_attn
    attention.k_proj.weight.data *= 8
    nvfp4.save_model(nvfp4.quantize_model(model), tmp_path, "modelopt")
    scales = {k.split(".", 4)[-1]: v.item() for k, v in tensors_of(tmp_path).items() if "_2" in k}

    def distinct(*names):
        return len({scales[f"{name}.weight_scale_2"] for name in names})

    assert distinct("q_proj", "k_proj", "v_proj") == distinct("experts.1.w1", "experts.1.w3") == 1
    assert distinct("q_proj", "o_proj") == distinct("experts.1.w1", "experts.1.w2") == 2


def test_the_search_can_raise_the_largest_blocks_scale():
    model = torch.nn.Sequential(torch.nn.Linear(16, 1))
    model[0].weight.data = torch.tensor([[4.0] + [3.0] * 15])  # 4.5 is no code, but 3 is
    expected = model[0].weight.detach().clone()
    values = nvfp4.dequantize(nvfp4.quantize_model(model)[0].weight, torch.float32)
    assert (values - expected).abs().max() < 0.2


class Odd(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).relu()


def plain_model():
    def linear(size=32):
        return torch.nn.Linear(size, 32)

    moe = torch.nn.ModuleDict({"gate": linear(), "experts": torch.nn.ModuleList([linear()])})
    mlp = torch.nn.ModuleDict({"gate": linear(), "up": linear()})
    parts = {"moe": moe, "mlp": mlp, "ragged": linear(24), "odd": Odd(32, 32), "lm_head": linear()}
    return torch.nn.ModuleDict(parts | {"again": mlp["up"]})


def test_any_module_and_what_is_left_alone(caplog):
    model = plain_model()
    old, x = copy.deepcopy(model), torch.randn(4, 32)
    nvfp4.quantize_model(model, search=False)
    assert quantized(model) == {"moe.experts.0", "mlp.gate", "mlp.up"}
    assert model["again"] is model["mlp"]["up"]
    out, expected = model["again"](x), old["again"](x)
    assert out.dtype == torch.float32 and (out - expected).norm() < 0.15 * expected.norm()
    assert caplog.messages == [
        "Left alone: moe.gate, since it is a router.",
        "Left alone: ragged, since its input size is no multiple of 16.",
        "Left alone: odd, since a Odd computes more than a product.",
        "Left alone: lm_head, since it is the head.",
    ]


def test_skip_and_include():
    model = nvfp4.quantize_model(plain_model(), ["mlp.g*", "experts"], include="lm_head")
    assert quantized(model) == {"mlp.up", "lm_head"}
    with pytest.raises(ValueError, match="skip has 'mpl', which names none"):
        nvfp4.quantize_model(model, "mpl")


def test_a_tied_head_may_be_asked_for(tmp_path):
    model = nvfp4.quantize_model(tiny("qwen2"), include=["lm_head"])
    nvfp4.save_model(model, tmp_path)
    assert "lm_head" in quantized(nvfp4.load_model(tmp_path, "cpu"))
    assert not config_of(tmp_path)["tie_word_embeddings"]


def test_each_float_layer_is_freed_before_the_next_is_quantized(monkeypatch):
    model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(3)))
    weights, alive, real = [weakref.ref(layer.weight) for layer in model], [], convert.quantize

    def counting(*args, **kwargs):
        alive.append(sum(weight() is not None for weight in weights))
        return real(*args, **kwargs)

    monkeypatch.setattr(convert, "quantize", counting)
    nvfp4.quantize_model(model)
    assert alive == [3, 2, 1]


def test_what_cannot_be_done_is_refused(tmp_path):
    model = tiny("llama")
    with pytest.raises(ValueError, match="call quantize_model"):
        nvfp4.save_model(model, tmp_path)
    model.model.layers[0].mlp.up_proj.weight.data[0, 0] = torch.inf
    with pytest.raises(ValueError, match=r"mlp\.up_proj holds NaN or infinity"):
        nvfp4.quantize_model(model)
    with pytest.raises(TypeError, match=r"call Linear\(\)"):
        nvfp4.quantize_model(torch.nn.Linear(16, 16))
    mixed = nvfp4.load_model(DATA / "qwen2-fp8-compressed-tensors", "cpu")
    with pytest.raises(ValueError, match="is FP8"):
        nvfp4.save_model(mixed, tmp_path, "modelopt")
    assert not any(tmp_path.iterdir())


def source_folder(name, tmp_path):
    tiny(name).save_pretrained(tmp_path / "source", max_shard_size=5000)
    (tmp_path / "source/tokenizer.json").write_text("{}")
    return tmp_path / "source"


@conventions
@pytest.mark.parametrize("name", SIZES)
def test_the_command_writes_what_the_functions_do(name, convention, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(files, "SHARD_BYTES", 4000)
    source, out = source_folder(name, tmp_path), tmp_path / "out"
    assert (
        main(["quantize", str(source), str(out), "--convention", convention, "--device=cpu"]) == 0
    )
    printed = capsys.readouterr()
    assert "100%" in printed.err and "Left alone: lm_head" in printed.out
    assert 7 < float(printed.out.split()[-1].rstrip("%.")) < 9 and "MiB from" in printed.out
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    nvfp4.save_model(nvfp4.quantize_model(model), tmp_path / "saved", convention)
    assert_same_bytes(tensors_of(out), tensors_of(tmp_path / "saved"))
    for folder in out, tmp_path / "saved":
        places = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
        assert places.keys() == tensors_of(out).keys() and len(set(places.values())) > 1
        assert (folder / "tokenizer.json").exists()
        assert config_of(folder)["quantization_config"] == config_of(out)["quantization_config"]
    assert_near(logits(nvfp4.load_model(out, "cpu")), logits(model))


def test_the_command_never_overwrites_and_leaves_no_half(tmp_path, capsys, monkeypatch):
    source, out = source_folder("llama", tmp_path), tmp_path / "out"
    before = {path: path.read_bytes() for path in source.iterdir()}

    def fails(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(["quantize", *map(str, arguments)])
        assert caught.value.code != 0
        return capsys.readouterr().err

    assert "already holds a model" in fails(source, source / ".." / "source")
    assert "is quantized already" in fails(DATA / "dense-modelopt", out)
    assert before == {path: path.read_bytes() for path in source.iterdir()}

    def interrupt(*_):
        assert [path.name[:11] for path in out.iterdir()] == [
            ".unfinished"
        ]  # all that a kill leaves
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "SHARD_BYTES", 1000)
    monkeypatch.setattr(files.Writer, "finish", interrupt)
    assert "Interrupted" in fails(source, out) and not any(out.iterdir())
