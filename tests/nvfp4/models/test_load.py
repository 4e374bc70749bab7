"""load_model, on folders that llm-compressor and ModelOpt wrote."""

import json
import sys

import pytest
import torch
import transformers

import archflags_nvfp4 as nvfp4
from archflags_nvfp4 import load_model
from tests.nvfp4.models.folders import (
    DATA,
    PRODUCED,
    TOKENS,
    assert_near,
    config_of,
    decoded_logits,
    logits,
    tensors_of,
    tiny,
    write,
)
from tests.nvfp4.nn.layers import on_each_device
from tests.tools import ROOT, run

DENSE, MOE = DATA / "dense-modelopt", DATA / "moe-compressed-tensors"
MIXED = DATA / "qwen2-fp8-compressed-tensors"  # its attention is FP8


def changed(source, folder, changes, **settings):
    tensors = {name: t for name, t in (tensors_of(source) | changes).items() if t is not None}
    return write(folder, config_of(source) | settings, tensors)


@on_each_device
@pytest.mark.parametrize("name", PRODUCED)
def test_the_logits_are_those_of_the_decoded_weights(name, device, tmp_path):
    expected = decoded_logits(DATA / name, tmp_path / "decoded")
    sharded = write(tmp_path / "sharded", config_of(DATA / name), tensors_of(DATA / name), shards=3)
    for folder in DATA / name, str(sharded):
        model = load_model(folder, device, quantize_input=False)
        assert_near(logits(model), expected)
    assert type(model).__name__ == config_of(sharded)["architectures"][0] and not model.training
    assert [
        n for n, m in model.named_modules() if type(m) is torch.nn.Linear and "gate" not in n
    ] == ["lm_head"]
    assert not any(parameter.dim() == 3 for parameter in model.parameters())
    assert model.generate(TOKENS.to(device), min_new_tokens=2, max_new_tokens=2).shape == (1, 10)


@pytest.mark.gpu
@pytest.mark.parametrize("device", [None, "auto", 0])
def test_the_gpu_is_found(device):
    model = load_model(MOE, device)
    assert all(tensor.is_cuda for tensor in (*model.parameters(), *model.buffers()))
    has_fp4_cores = torch.cuda.get_device_capability() >= (10, 0)
    assert model.model.layers[0].mlp.experts.quantize_input == has_fp4_cores
    assert logits(model).isfinite().all()


@pytest.mark.gpu
def test_a_device_map_may_cut_a_model_between_our_layers():
    places = {"model": 0, "lm_head": "cpu"}
    model = transformers.AutoModelForCausalLM.from_pretrained(DENSE, device_map=places)
    assert model.model.layers[0].mlp.up_proj.weight.is_cuda
    assert_near(logits(model), logits(load_model(DENSE)))


@on_each_device
@pytest.mark.parametrize("name", [DENSE.name, MOE.name, MIXED.name])
def test_generate_compiles_a_step_as_one_graph(name, device):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    compiling = transformers.CompileConfig(fullgraph=True, backend=backend, mode=None)
    compiling._compile_all_devices = True
    model = load_model(DATA / name, device)

    def last_logits(**settings):
        settings |= {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        settings |= {"max_new_tokens": 3, "min_new_tokens": 3, "cache_implementation": "static"}
        return model.generate(TOKENS.to(device), **settings).logits[-1]

    torch.compiler.reset()
    assert_near(last_logits(compile_config=compiling), last_logits(disable_compile=True))
    assert len(graphs) == 1 and "archflags_nvfp4" in graphs[0].code


def test_from_pretrained_takes_modelopts_name():
    model = transformers.AutoModelForCausalLM.from_pretrained(DENSE)
    assert isinstance(model.model.layers[0].mlp.up_proj, nvfp4.Linear)
    assert torch.equal(logits(model), logits(load_model(DENSE, "cpu")))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_other_dtypes_and_quantized_inputs(dtype):
    exact = logits(load_model(MOE, "cpu"))
    model = load_model(MOE, "cpu", dtype)
    assert model.dtype == dtype
    assert_near(logits(model), exact)
    rounded = logits(load_model(MOE, "cpu", dtype, quantize_input=True))
    assert 0.025 < (rounded - exact).norm() / exact.norm() < 0.4


@pytest.mark.parametrize("tied", [False, True])
def test_a_quantized_head_and_a_config_that_says_nothing(tied, tmp_path):
    head = nvfp4.write_layer(nvfp4.quantize(tensors_of(DENSE)["lm_head.weight"]), "lm_head")
    expected = decoded_logits(changed(DENSE, tmp_path / "a", head), tmp_path / "decoded")
    folder = changed(
        DENSE, tmp_path / "b", head, tie_word_embeddings=tied, quantization_config=None
    )
    model = load_model(folder, "cpu")
    model.tie_weights()
    assert isinstance(model.lm_head, nvfp4.Linear)
    assert_near(logits(model), expected)


def test_experts_that_are_stacked(tmp_path):
    tensors = tensors_of(MOE)
    for layer in 0, 1:
        prefix = f"model.layers.{layer}.mlp.experts"
        for stack, roles in ("gate_up", ["gate", "up"]), ("down", ["down"]):
            for key in "weight_packed", "weight_scale", "weight_global_scale", "input_global_scale":
                rows = [
                    [tensors.pop(f"{prefix}.{e}.{r}_proj.{key}") for r in roles] for e in range(8)
                ]
                tensors[f"{prefix}.{stack}_proj.{key}"] = torch.stack([*map(torch.cat, rows)])
    model = load_model(write(tmp_path / "stacked", config_of(MOE), tensors), "cpu")
    assert torch.equal(logits(model), logits(load_model(MOE, "cpu")))


def test_an_uncalibrated_expert_costs_one_warning(tmp_path):
    names = [
        f"model.layers.0.mlp.experts.3.{role}_proj.input_global_scale" for role in ("up", "down")
    ]
    folder = changed(MOE, tmp_path / "m", dict.fromkeys(names, torch.tensor([torch.inf])))
    with pytest.warns(UserWarning, match="and 1 more activation scales") as caught:
        model = load_model(folder, "cpu", quantize_input=True)
    assert len(caught) == 1 and logits(model).isfinite().all()


UP, EXPERT = "model.layers.1.mlp.up_proj", "model.layers.1.mlp.experts"
WRONG = nvfp4.quantize(torch.ones(16, 64))


def theirs(prefix):
    return nvfp4.write_layer(WRONG, prefix, "compressed-tensors")


@pytest.mark.parametrize(
    "source, changes, message",
    [
        (DENSE, {"model.norm.weight": None}, "model.norm.weight is missing"),
        (DENSE, {"model.norm.weight": torch.ones(3)}, r"model.norm.weight is \(3,\)"),
        (DENSE, {"model.extra": torch.ones(3)}, "model.extra is left over"),
        (DENSE, {f"{UP}.weight_scale": None}, f"lacks {UP}.weight_scale,"),
        (DENSE, {f"{UP}.weight": None}, f"lacks {UP}.weight,"),
        (DENSE, {f"{UP}.bias": torch.ones(128)}, f"no place for {UP}.bias"),
        (DENSE, {f"{UP}.smooth": torch.ones(64)}, f"{UP}.smooth is not supported"),
        (DENSE, {f"{UP}.R4_input.weight": torch.ones(16, 16)}, "R4_input.weight is a rotation"),
        (DENSE, nvfp4.write_layer(WRONG, UP), rf"{UP}.weight has \(16, 64\)"),
        (DENSE, nvfp4.write_layer(WRONG, "model.layers.2.mlp.up_proj"), "layers.2.mlp.up_proj is"),
        (DENSE, nvfp4.write_layer(WRONG, "model.embed_tokens"), "it is a Embedding"),
        (MOE, theirs(f"{EXPERT}.8.up_proj"), f"{EXPERT}.8.up_proj is left over"),
        (MOE, theirs(f"{EXPERT}.7.up_proj"), rf"{EXPERT}.7.up_proj.weight has \(16, 64\)"),
        (MOE, {f"{EXPERT}.7.extra": torch.ones(1)}, f"{EXPERT}.7.extra is left over"),
        (
            MOE,
            dict.fromkeys(
                [*theirs(f"{EXPERT}.7.up_proj"), f"{EXPERT}.7.up_proj.input_global_scale"]
            ),
            f"lacks NVFP4 tensors for {EXPERT}.7.up_proj",
        ),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(source, changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_model(changed(source, tmp_path / "model", changes), "cpu")


def test_what_is_no_whole_nvfp4_model_is_told_so(tmp_path):
    tiny("llama").save_pretrained(tmp_path / "float")
    with pytest.raises(ValueError, match=r"is not an NVFP4 model.*archflags_nvfp4 quantize"):
        load_model(tmp_path / "float")
    with pytest.raises(FileNotFoundError, match="is no folder"):
        load_model(tmp_path / "float/model.safetensors")
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        load_model(tmp_path)
    online = {"config_groups": {"R4": {"apply": [{"location": "input"}]}}}
    settings = config_of(MOE)["quantization_config"] | {"transform_config": online}
    with pytest.raises(ValueError, match="has R4, a rotation"):
        load_model(changed(MOE, tmp_path / "rotated", {}, quantization_config=settings))
    file = changed(MOE, tmp_path / "short", {}) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged or cut short"):
        load_model(file.parent)


@on_each_device
@pytest.mark.parametrize("folder", [DENSE, MOE, MIXED], ids=["dense", "moe", "fp8"])
def test_peft_trains_and_saves_an_adapter(folder, device, tmp_path):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    targets = "all-linear" if folder == DENSE else ["q_proj", "v_proj"]
    model = peft.get_peft_model(load_model(folder, device), peft.LoraConfig(target_modules=targets))
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.02)
    losses, tokens = [], TOKENS.to(device)
    for _ in range(8):
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < losses[0] - 0.2
    model.save_pretrained(tmp_path)
    again = peft.PeftModel.from_pretrained(load_model(folder, device), tmp_path)
    assert torch.equal(logits(again), logits(model))


@pytest.mark.parametrize("safe_merge", [False, True])
@pytest.mark.parametrize("folder", [DENSE, MIXED], ids=["dense", "fp8"])
def test_merging_an_adapter_raises_and_changes_nothing(folder, safe_merge):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    model = peft.get_peft_model(load_model(folder, "cpu"), config)
    before = logits(model)
    with pytest.raises(RuntimeError, match=r"must match the size|Float8"):
        model.merge_and_unload(safe_merge=safe_merge)
    assert torch.equal(logits(model), before)


PEAK = """
import sys, torch, transformers
from archflags_nvfp4 import load_model
def kilobytes(field):
    return int(open("/proc/self/status").read().partition(field + ":")[2].split()[0])
load_model(sys.argv[1], "cpu")
before = kilobytes("VmRSS")
model = load_model(sys.argv[2], "cpu")
for parameter in model.parameters():
    parameter.max()  # a mapped file counts only once it is read
print(1024 * (kilobytes("VmHWM") - before))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_loading_peaks_below_the_checkpoint_and_one_shard(tmp_path):
    from safetensors.torch import save_file

    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 30}
    sizes |= {"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 128}
    with torch.device("meta"):
        skeleton = tiny("llama", **sizes, vocab_size=8192)
    (tmp_path / "config.json").write_text(
        json.dumps(config_of(DENSE) | sizes | {"vocab_size": 8192})
    )
    entries, places = list(skeleton.state_dict().items()), {}
    for start in range(0, len(entries), 27):
        tensors = {}
        for name, like in entries[start : start + 27]:
            if name.endswith("proj.weight"):
                data = torch.ones(len(like), like.shape[1] // 2, dtype=torch.uint8)
                w = nvfp4.QuantizedTensor(data, data[:, ::8], torch.ones(()), "linear")
                tensors |= nvfp4.write_layer(w, name.removesuffix(".weight"))
            else:
                tensors[name] = torch.ones_like(like, device="cpu")
        save_file(tensors, tmp_path / f"{start}.safetensors", {"format": "pt"})
        places |= dict.fromkeys(tensors, f"{start}.safetensors")
    index = {"metadata": {}, "weight_map": places}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    shards = [path.stat().st_size for path in tmp_path.glob("*.safetensors")]
    output = run(sys.executable, "-c", PEAK, DENSE, tmp_path, env={"PYTHONPATH": ROOT / "nvfp4"})
    peak = int(output.stdout.split()[-1])
    print(f"peak {peak:,}; checkpoint {sum(shards):,}; largest shard {max(shards):,}")
    assert sum(shards) > 10**9 and peak < sum(shards) + max(shards)
