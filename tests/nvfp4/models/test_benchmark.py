"""benchmarks/model.py on tiny shapes: its checks pass, and can fail. Nothing here is timed."""

import pytest
import torch
import transformers

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._benchmark.timing import WrongResultError
from benchmarks import model as benchmark
from tests.nvfp4.models.folders import TOKENS, quantized
from tests.nvfp4.nn.layers import on_each_device

# Hopper pads a weight to 128 x 128, so a smaller one would take more memory than in bf16.
SMALL = {"vocab_size": 64, "hidden_size": 128, "num_hidden_layers": 1, "initializer_range": 0.1}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64}
SIZES = {
    "llama": {"intermediate_size": 128},
    "qwen": {"moe_intermediate_size": 128, "num_experts": 2, "num_experts_per_tok": 2},
}


def twins(name, device):
    torch.manual_seed(0)
    return benchmark.twins(benchmark.SHAPES[name] | SMALL | SIZES[name], device)


@pytest.mark.parametrize("name, billions", [("llama", 8.03), ("qwen", 30.53)])
def test_the_shapes_have_the_published_sizes(name, billions):
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(**benchmark.SHAPES[name])
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert round(model.num_parameters() / 1e9, 2) == billions


@on_each_device
@pytest.mark.parametrize("name", benchmark.SHAPES)
def test_every_contender_passes_its_checks(name, device):
    (ours, dense), prompt = twins(name, device), TOKENS.to(device)
    assert quantized(ours) and not quantized(dense)
    assert benchmark.weight_bytes(ours) < benchmark.weight_bytes(dense)
    compiling = transformers.CompileConfig(backend="eager", mode=None)
    compiling._compile_all_devices = True
    everyone = benchmark.contenders(ours, dense, compiling)
    torch.compiler.reset()
    benchmark.check_layers(ours, dense, prompt)
    benchmark.check_logits(everyone, prompt, 3)
    samples = [benchmark.sample(who, prompt, 3) for who in everyone.values()]
    assert len(samples) == 4 and all(min(sample) > 0 for sample in samples)


def test_a_wrong_layer_is_named_and_a_wrong_model_fails():
    ours, dense = twins("llama", "cpu")
    mlp = ours.model.layers[0].mlp
    mlp.down_proj = nvfp4.Linear(nvfp4.quantize(torch.randn(128, 128)))
    with pytest.raises(WrongResultError, match=r"mlp\.down_proj is wrong"):
        benchmark.check_layers(ours, dense, TOKENS)
    with pytest.raises(WrongResultError, match="NVFP4 is wrong"):
        benchmark.check_logits(benchmark.contenders(ours, dense, None), TOKENS, 3)


def test_an_eager_model_is_not_passed_off_as_compiled():
    everyone = benchmark.contenders(*twins("llama", "cpu"), transformers.CompileConfig())
    with pytest.raises(RuntimeError, match="did not compile"):  # it does not, on a CPU
        benchmark.check_logits(everyone, TOKENS, 3)


def test_speeds_are_compared_within_each_round():
    rates = {"eager | bf16": [40, 20, 20], "eager | NVFP4": [44, 22, 10]}
    samples = {name: [benchmark.Sample(1, rate) for rate in each] for name, each in rates.items()}
    assert benchmark.speed_over_bf16(samples, "eager") == "1.10, ahead in 2 of 3"
