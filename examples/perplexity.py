"""Quantize a small language model, save and load it, and compare perplexity and weight memory.

It needs `pip install transformers accelerate`, and downloads the model. See --help for the options.
"""

from __future__ import annotations

import argparse
import math
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import archflags_nvfp4 as nvfp4

WINDOW = 512


def report(label: str, model: torch.nn.Module, tokens: torch.Tensor) -> None:
    windows = [window[None] for window in torch.split(tokens, WINDOW) if len(window) > 1]
    counts = [window.numel() - 1 for window in windows]
    losses = [model(window, labels=window).loss.item() for window in windows]
    loss = sum(count * loss for count, loss in zip(counts, losses, strict=True)) / sum(counts)
    size = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    print(f"{label:6} perplexity {math.exp(loss):.2f}, weights {size / 2**20:.1f} MiB")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description="Perplexity and memory, before and after NVFP4.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    parser.add_argument("--tokens", type=int, default=2048, help="how much of the text to score")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--quantize-input", action="store_true")
    parser.add_argument("--no-search", dest="search", action="store_false")
    options = parser.parse_args()

    text = " ".join(options.text.read_text(encoding="utf-8-sig").split())
    ids = AutoTokenizer.from_pretrained(options.model).encode(text, verbose=False)[: options.tokens]
    if len(ids) < 2:
        parser.error(f"{options.text} gives fewer than two tokens to score")
    tokens = torch.tensor(ids, device=options.device)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    model.to(options.device)

    report("bf16", model, tokens)
    with tempfile.TemporaryDirectory() as folder:
        nvfp4.save_model(nvfp4.quantize_model(model, search=options.search), folder)
        model = nvfp4.load_model(folder, options.device, quantize_input=options.quantize_input)
        report("NVFP4", model, tokens)


if __name__ == "__main__":
    main()
