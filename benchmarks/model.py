"""Time whole models through transformers' `generate`, in NVFP4 beside bf16, eager and compiled.

    python -m benchmarks.model [llama] [qwen] [--layers N] [--turns N] [--no-compile]

Needs a GPU from 8.0 and `pip install transformers accelerate`. The weights are random, and the bf16
model holds the decoded ones. Both are on the GPU at once, which for `qwen` takes 74 GiB.
"""

from __future__ import annotations

import argparse
import copy
import gc
import statistics
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._benchmark.timing import require_close
from archflags_nvfp4._benchmark.turns import Time, print_table, sample_in_turns
from benchmarks.start import begin

_SHARED = {"num_attention_heads": 32, "head_dim": 128, "max_position_embeddings": 8192}
SHAPES: dict[str, dict[str, Any]] = {
    # Llama 3.1 8B
    "llama": _SHARED
    | {"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "num_hidden_layers": 32}
    | {"num_key_value_heads": 8, "intermediate_size": 14336},
    # Qwen3-30B-A3B
    "qwen": _SHARED
    | {"model_type": "qwen3_moe", "vocab_size": 151936, "hidden_size": 2048}
    | {"num_hidden_layers": 48, "num_key_value_heads": 4, "moe_intermediate_size": 768}
    | {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True},
}
PROMPT, NEW_TOKENS = 2048, 33
TURNS = 15  # the host sets the pace, and a shared processor changes speed from second to second
LAYER_ERROR = 0.02
# Rounding grows with depth, and changes some of a router's choices. Unrelated logits give 1.4.
MODEL_ERROR = 0.3


class Contender(NamedTuple):
    model: Any
    settings: Mapping[str, Any]  # of generate


class Sample(NamedTuple):
    first_token_ms: float
    tokens_per_second: float


class _Clock:
    """A streamer. `generate` hands it the prompt, and then each token once that is on the host."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def _layers(ours: Any, dense: Any) -> list[tuple[str, Any, Any]]:
    return [
        (name, module, dense.get_submodule(name))
        for name, module in ours.named_modules()
        if isinstance(module, (nvfp4.Linear, nvfp4.Experts))
    ]


@torch.no_grad()
def twins(shape: Mapping[str, Any], device: str) -> tuple[Any, Any]:
    """A model in NVFP4, and the same in bf16. They share all that is not quantized."""
    with torch.device(device):
        config = transformers.AutoConfig.for_model(**shape)
        dense = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()  # type: ignore[no-untyped-call]
    shared = {id(parameter): parameter for parameter in dense.parameters()}
    ours = nvfp4.quantize_model(copy.deepcopy(dense, shared), search=False)
    decode = partial(nvfp4.dequantize, dtype=torch.bfloat16)
    for _, module, twin in _layers(ours, dense):
        if isinstance(module, nvfp4.Linear):
            twin.weight.copy_(decode(module.weight))
            continue
        for expert in range(module.num_experts):
            gate, up, down = (decode(each.weight) for each in module.get_expert(expert))
            twin.gate_up_proj[expert], twin.down_proj[expert] = torch.cat([gate, up]), down
    return ours, dense


def contenders(ours: Any, dense: Any, compiling: Any) -> dict[str, Contender]:
    """With a static cache, `generate` compiles every step but the prompt's."""
    modes: dict[str, dict[str, Any]] = {"eager": {}}
    if compiling is not None:
        modes["compiled"] = {"cache_implementation": "static", "compile_config": compiling}
    return {
        f"{mode} | {name}": Contender(model, settings)
        for mode, settings in modes.items()
        for name, model in (("bf16", dense), ("NVFP4", ours))
    }


def _generate(who: Contender, prompt: Tensor, count: int, **more: Any) -> Any:
    lengths = {"min_new_tokens": count, "max_new_tokens": count}
    inputs = {"input_ids": prompt, "attention_mask": torch.ones_like(prompt), "pad_token_id": 0}
    return who.model.generate(**inputs, **lengths, do_sample=False, **who.settings, **more)


def check_layers(ours: Any, dense: Any, prompt: Tensor) -> None:
    """Each of our layers against its twin on the same input, for the prompt and for one token."""

    def compare(name: str, twin: Any, _: Any, inputs: tuple[Tensor, ...], out: Tensor) -> None:
        require_close(name, out, twin(*inputs).float(), LAYER_ERROR)

    hooks = [
        module.register_forward_hook(partial(compare, name, twin))
        for name, module, twin in _layers(ours, dense)
    ]
    try:
        _generate(Contender(ours, {}), prompt, 2)
    finally:
        for hook in hooks:
            hook.remove()


def check_logits(everyone: Mapping[str, Contender], prompt: Tensor, count: int) -> None:
    """Against the first contender's, with the same tokens forced on all. This also compiles."""
    forced = {"sequence_bias": [[[3], 1e6]], "output_logits": True, "return_dict_in_generate": True}
    expected = None
    for name, who in everyone.items():
        logits = torch.cat(_generate(who, prompt, count, **forced).logits).float()
        expected = logits if expected is None else expected
        require_close(name, logits, expected, MODEL_ERROR)
        if who.settings and not hasattr(who.model, "_compiled_call"):
            raise RuntimeError(f"generate did not compile {name}; pass --no-compile")


def sample(who: Contender, prompt: Tensor, count: int) -> Sample:
    clock, start = _Clock(), time.perf_counter()
    _generate(who, prompt, count, streamer=clock)
    _, first, *rest = clock.times
    return Sample(1e3 * (first - start), len(rest) / (rest[-1] - first))


def weight_bytes(model: Any) -> int:
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


def peak_bytes(who: Contender, prompt: Tensor) -> int:
    """As if it had the GPU to itself: its weights, and the most that a call allocates."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    _generate(who, prompt, NEW_TOKENS)
    return weight_bytes(who.model) + torch.cuda.max_memory_allocated() - before


def speed_over_bf16(samples: Mapping[str, Sequence[Sample]], mode: str) -> str:
    """Within each round, in which both are likeliest to meet the processor at the same speed."""
    pairs = zip(samples[f"{mode} | NVFP4"], samples[f"{mode} | bf16"], strict=True)
    ratios = [ours.tokens_per_second / theirs.tokens_per_second for ours, theirs in pairs]
    wins = sum(ratio > 1 for ratio in ratios)
    return f"{statistics.median(ratios):.2f}, ahead in {wins} of {len(ratios)}"


def measure(
    shape: Mapping[str, Any], compiling: Any, rounds: int
) -> list[tuple[str, dict[str, object]]]:
    ours, dense = twins(shape, "cuda")
    everyone = contenders(ours, dense, compiling)
    prompt = torch.randint(shape["vocab_size"], (1, PROMPT), device="cuda")
    check_layers(ours, dense, prompt)
    check_logits(everyone, prompt, NEW_TOKENS)
    turns = {name: partial(sample, who, prompt, NEW_TOKENS) for name, who in everyone.items()}
    sample_in_turns(turns, rounds=1)  # CUDA graphs are recorded on a later call than the first
    rows, results = [], sample_in_turns(turns, rounds)
    for name, samples in results.items():
        who = everyone[name]
        cells: dict[str, object] = {
            "Tokens a second": Time.of([each.tokens_per_second for each in samples]),
            "First token, ms": Time.of([each.first_token_ms for each in samples]),
            "Weights, GiB": f"{weight_bytes(who.model) / 2**30:.1f}",
        }
        if not who.settings:  # a compiled model keeps its cache and its graphs between calls
            cells["Peak, GiB"] = f"{peak_bytes(who, prompt) / 2**30:.1f}"
        if who.model is ours:
            cells["Speed over bf16, by round"] = speed_over_bf16(results, name.partition(" ")[0])
        rows.append((name, cells))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description="Time whole models in NVFP4 beside bf16.")
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help="llama or qwen (default: both)")
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a smaller GPU")
    parser.add_argument("--turns", type=int, default=TURNS, help="of each (default: %(default)s)")
    parser.add_argument("--no-compile", action="store_true", help="time eager calls only")
    options = parser.parse_args()
    if unknown := set(options.shapes) - SHAPES.keys():
        parser.error(f"there is no shape {min(unknown)}; choose from {', '.join(SHAPES)}")
    if options.turns < 1:
        parser.error(f"--turns is {options.turns}; it must be at least 1")
    machine = begin()
    print(
        f"{machine}, transformers "
        f"{transformers.__version__}; one prompt of {PROMPT} tokens, and {NEW_TOKENS} new ones"
    )
    for name in options.shapes or SHAPES:
        layers = options.layers or SHAPES[name]["num_hidden_layers"]
        compiling = None if options.no_compile else transformers.CompileConfig()
        rows = measure(SHAPES[name] | {"num_hidden_layers": layers}, compiling, options.turns)
        print_table(f"{name}, {layers} layers | Weights", rows)
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
