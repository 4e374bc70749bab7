"""Time `Linear`, `linear` and `gemm` beside humming, cuBLAS bf16 and a read of the weights.

    python -m benchmarks.linear [--json FILE]

Needs a GPU and `pip install humming-kernels`. Every result is checked before it is timed.
"""

from __future__ import annotations

import argparse
import functools
import importlib.metadata
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._benchmark.peers import torch_nvfp4, why_no_torch_nvfp4
from archflags_nvfp4._benchmark.timing import FP8_ERROR, Call, copies, require_close, take_turns
from archflags_nvfp4._benchmark.turns import Time, mean_ratio, print_table
from benchmarks.read_floor import read_bytes
from benchmarks.start import begin
from benchmarks.weights import SHAPES

ROWS = [1, 16, 64, 256, 4096]
FEW_ROWS = [1, 16]  # which are also timed between other kernels
FP8, SLABS = "Linear fp8", "Linear without sm90"


def humming_layers(w: nvfp4.QuantizedTensor, count: int) -> list[Callable[..., torch.Tensor]]:
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    def make() -> Any:
        with w.device:
            layer = HummingLayer(
                shape_n=w.rows,
                shape_k=w.cols,
                torch_dtype=torch.bfloat16,
                weight_config={"quant_method": "modelopt", "quant_algo": "nvfp4"},
            )
        tensors = nvfp4.write_layer(w, convention="modelopt")
        layer.load_from_tensors({**tensors, "weight_scale_2": w.global_scale.reshape(1)})
        layer.transform()
        return layer

    layers = [make() for _ in range(count)]
    # These are humming's own choices. Naming them spares it compiling some ninety for other M.
    choices = get_heuristics_config(layers[0].humming_config)
    tuning = json.dumps([c for c in choices if any(c[0] < m <= c[1] for m in ROWS)])
    return [functools.partial(layer, tuning_config=tuning) for layer in layers]


def between(contenders: Mapping[str, Sequence[Call]], length: int) -> dict[str, Time]:
    """As in a model, where our launches cannot overlap: after a tiny kernel, less its time."""
    other = functools.partial(torch.zeros(1, device="cuda").add_, 1)

    def after_other(call: Call) -> None:
        other()
        call()

    pairs = {
        name: [functools.partial(after_other, call) for call in calls]
        for name, calls in contenders.items()
    }
    times = take_turns({**pairs, "other": [other]}, length)
    alone = times.pop("other").median
    return {name: time.less(alone) for name, time in times.items()}


def measure(n: int, k: int) -> list[dict[str, Any]]:
    w = nvfp4.quantize(torch.randn(n, k, device="cuda", dtype=torch.bfloat16))
    exact, size = nvfp4.dequantize(w, torch.float32), n * k * 9 // 16
    weights, modules = copies(w, size), copies(nvfp4.Linear(w), size)
    peers, dense = humming_layers(w, len(weights)), copies(exact.bfloat16(), 2 * n * k)
    rounding = copies(nvfp4.Linear(w, quantize_input="fp8"), size)
    with mock.patch.dict(os.environ, ARCHFLAGS_DISABLE="linear:sm90"):
        unpacked = [nvfp4.Linear(w) for _ in range(2)]
    raw = copies(torch.cat([w.data.flatten(), w.scales.flatten()]), size)
    bind, results = functools.partial, []
    for m in ROWS:
        x = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
        a = nvfp4.quantize(x)
        of_x, of_a = x.float() @ exact.T, nvfp4.dequantize(a, torch.float32) @ exact.T
        entries: list[tuple[str, Sequence[Call], torch.Tensor]] = [
            ("Linear", [bind(module, x) for module in modules], of_x),
            ("humming", [bind(peer, x) for peer in peers], of_x),
            ("cuBLAS bf16", [bind(torch.mm, x, weight.T) for weight in dense], of_x),
            ("linear", [bind(nvfp4.linear, x, weight) for weight in weights], of_x),
            ("gemm", [bind(nvfp4.gemm, a, weight) for weight in weights], of_a),
        ]
        if m > 1024:  # in slabs, as on a GPU that is no Hopper
            entries.append((SLABS, [bind(module, x) for module in unpacked], of_x))
        if why_no_torch_nvfp4() is None:
            unscaled = of_a / (a.global_scale * w.global_scale)
            entries.append(("torch NVFP4", [bind(torch_nvfp4, a, b) for b in weights], unscaled))
        for name, calls, expected in entries:
            require_close(f"{name} at {m} x {n} x {k}", calls[0](), expected)
        contenders = {name: calls for name, calls, _ in entries}
        if nvfp4.which(rounding[0], x)[0].variant is not None:  # otherwise it is `Linear`
            require_close(f"FP8 at {m} x {n} x {k}", rounding[0](x), of_x, FP8_ERROR)
            contenders[FP8] = [bind(module, x) for module in rounding]
        contenders["read"] = [bind(read_bytes, data) for data in raw]
        if m > 1024:  # arithmetic sets the time, wherever the weight comes from
            contenders = {name: calls[:2] for name, calls in contenders.items()}
        times = take_turns(contenders, length=4 if m > 1024 else 24)
        results.append({"n": n, "k": k, "m": m, "microseconds": times})
        if m in FEW_ROWS:
            few = {name: contenders[name] for name in ("Linear", "humming", "cuBLAS bf16", "read")}
            results[-1]["between"] = between(few, length=24)
    return results


def report(results: list[dict[str, Any]]) -> None:
    def speed(ours: str, peer: str, m: int) -> str:
        times = [row["microseconds"] for row in results if row["m"] == m]
        times = [{FP8: t["Linear"], **t} for t in times]
        if ours not in times[0]:
            return ""
        return mean_ratio((t[peer], t[ours]) for t in times)

    pairs = [("Linear", "humming"), ("Linear", "cuBLAS bf16"), ("gemm", "cuBLAS bf16")]
    pairs += [(FP8, "cuBLAS bf16"), (SLABS, "cuBLAS bf16")]
    means = [(f"`{a}` over {b}", {f"M = {m}": speed(a, b, m) for m in ROWS}) for a, b in pairs]
    print_table("Speed, geometric mean", means)
    print_table("N × K | M", [("{n} × {k} | {m}".format(**r), r["microseconds"]) for r in results])

    def over(peer: str, m: int) -> str:
        times = [row["between"] for row in results if row["m"] == m]
        return mean_ratio((t["Linear"], t[peer]) for t in times)

    means = [
        (f"`Linear` over {peer}", {f"M = {m}": over(peer, m) for m in FEW_ROWS})
        for peer in ("read", "humming", "cuBLAS bf16")
    ]
    print_table("Time between other kernels, geometric mean", means)
    rows = [("{n} × {k} | {m}".format(**r), r["between"]) for r in results if "between" in r]
    print_table("Between other kernels, N × K | M", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the NVFP4 matmuls beside their peers.")
    parser.add_argument("--json", type=Path, help="save the times, for benchmarks.linear_plot")
    options = parser.parse_args()
    machine = begin()
    setup = f"{machine}, humming {importlib.metadata.version('humming-kernels')}"
    print(f"{setup}; microseconds")
    with torch.no_grad():
        results = [row for n, k in SHAPES for row in measure(n, k)]
    report(results)
    if options.json:
        options.json.write_text(json.dumps({"setup": setup, "results": results}) + "\n")


if __name__ == "__main__":
    main()
