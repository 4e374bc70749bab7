"""What the roundings of `Linear(quantize_input="fp8")` cost a small language model, on a CPU.

    python -m benchmarks.fp8_perplexity

It runs no kernel: every layer but the output one is rounded as the kernel rounds, whatever its
size, and the sums are fp32. The model and the text are those of examples/perplexity.py.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import archflags_nvfp4 as nvfp4

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOWS, WINDOW = 4, 512


def rounded(values: Tensor, scale: Tensor) -> Tensor:
    return (values / scale).to(torch.float8_e4m3fn).float() * scale


def round_input(_: torch.nn.Module, inputs: tuple[Tensor]) -> Tensor:
    [x] = inputs
    return rounded(x, x.abs().amax(-1, keepdim=True) / 448)


@torch.no_grad()
def main() -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    text = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())
    ids = AutoTokenizer.from_pretrained(MODEL).encode(text, verbose=False)
    windows = torch.tensor(ids[: WINDOWS * WINDOW]).view(WINDOWS, 1, WINDOW)
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    def report(label: str) -> None:
        loss = sum(model(window, labels=window).loss.item() for window in windows) / WINDOWS
        print(f"{label:6} perplexity {math.exp(loss):.2f}", flush=True)

    layers = [each for each in model.model.modules() if isinstance(each, torch.nn.Linear)]
    weights = [nvfp4.quantize(layer.weight) for layer in layers]
    for layer, w in zip(layers, weights, strict=True):
        layer.weight.copy_(nvfp4.dequantize(w, torch.float32))
    report("exact")
    for layer, w in zip(layers, weights, strict=True):
        unscaled = nvfp4.QuantizedTensor(w.data, w.scales, torch.ones(()), w.layout)
        values = rounded(nvfp4.dequantize(unscaled, torch.float32), torch.tensor(8.0))
        layer.weight.copy_(values * w.global_scale)
        layer.register_forward_pre_hook(round_input)
    report("FP8")


if __name__ == "__main__":
    main()
