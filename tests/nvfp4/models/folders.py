"""Model folders to test with, and their meaning, worked out without the package."""

import json
import re

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import archflags_nvfp4 as nvfp4
from tests.tools import ROOT

DATA = ROOT / "tests/data/checkpoints"
PRODUCED = sorted(path.name for path in DATA.iterdir() if path.is_dir())
TOKENS = torch.tensor([[5, 17, 3, 40, 22, 9, 61, 30]])
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def tensors_of(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def write(folder, config, tensors, shards=1):
    """With several shards, neighbours by name go to different ones."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    files = (
        ["model.safetensors"] if shards == 1 else [f"part-{i}.safetensors" for i in range(shards)]
    )
    places = {name: files[i % shards] for i, name in enumerate(sorted(tensors))}
    for file in files:
        own = {name: tensors[name].contiguous().clone() for name in places if places[name] == file}
        save_file(own, folder / file, {"format": "pt"})
    if shards > 1:
        index = {"metadata": {}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def _decode(codes, scales, factor):
    values = E2M1[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()]
    return values * scales.float().repeat_interleave(16, -1) * factor


def decoded(tensors):
    """The tensors of the 16-bit model that a checkpoint stands for."""
    scale = re.compile(r"(weight|input)_(global_)?scale(_2)?$|[kv]_scale$")
    plain = {name: tensor for name, tensor in tensors.items() if not scale.search(name)}
    for name, scales in tensors.items():
        layer = name.removesuffix("weight_scale")
        if layer == name:
            continue
        if layer.endswith("_"):  # Llama 4's stacks
            values = _decode(plain[layer[:-1]].mT, scales.mT, tensors[name + "_2"]).mT
            plain[layer[:-1]] = values.bfloat16()
            continue
        if layer + "weight_packed" in plain:
            factor = 1 / tensors[layer + "weight_global_scale"]
            values = _decode(plain.pop(layer + "weight_packed"), scales, factor)
        elif name + "_2" in tensors:
            values = _decode(plain[layer + "weight"], scales, tensors[name + "_2"])
        else:
            values = plain[layer + "weight"].float() * scales.float()
        plain[layer + "weight"] = values.bfloat16()
    return plain


def quantized(model):
    return {n for n, m in model.named_modules() if isinstance(m, (nvfp4.Linear, nvfp4.Experts))}


def logits(model):
    with torch.no_grad():
        return model(TOKENS.to(model.device)).logits.float().cpu()


def decoded_logits(folder, scratch):
    config = {
        key: value for key, value in config_of(folder).items() if key != "quantization_config"
    }
    tensors = decoded(tensors_of(folder))
    if config["model_type"] == "mixtral":  # llm-compressor renames them; transformers wants these
        for theirs, usual in ("gate_proj", "w1"), ("up_proj", "w3"), ("down_proj", "w2"):
            tensors = {name.replace(theirs, usual): t for name, t in tensors.items()}
    write(scratch, config, tensors)
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        scratch, output_loading_info=True
    )
    assert not any(info.values()), info
    return logits(model)


def assert_near(actual, expected):
    """Rounding to bf16 moves these logits by about 1%, and quantizing the weights by over 10%."""
    assert (actual - expected).norm() < 0.025 * expected.norm()


SIZES = {
    "llama": {},
    "qwen2": {"tie_word_embeddings": True},
    "mixtral": {"num_local_experts": 2},
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "llama4_text": {"num_local_experts": 2, "num_experts_per_tok": 2, "intermediate_size_mlp": 64},
    "granitemoe": {"num_local_experts": 2},
    "gpt2": {},
    "falcon": {},
}


def tiny(name, **sizes):
    """Every token takes every expert, so that no rounding can change a router's choice."""
    if name not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {name}")
    torch.manual_seed(0)
    shared = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    shared |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    if name == "falcon":  # it derives these
        del shared["head_dim"], shared["num_key_value_heads"]
    shared |= {"initializer_range": 0.1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(name, **shared | SIZES.get(name, {}) | sizes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
