"""Time eager calls of `Linear` beside `torch.nn.Linear` in bf16, with the host's cost included.

    python -m benchmarks.eager

Needs a GPU from 8.0. Every result is checked before it is timed.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from functools import partial

import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._benchmark.timing import Call, copies, require_close, take_turns
from archflags_nvfp4._benchmark.turns import Time, mean_ratio, print_table, sample_in_turns
from benchmarks.start import begin
from benchmarks.weights import SHAPES

TORCH = "`torch.nn.Linear`, bf16"
PASSES = 20
HOST_CALLS = 100


def wall_time(calls: Sequence[Call]) -> float:
    """Microseconds per call, from the first launch until the GPU has finished."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(PASSES):
        for call in calls:
            call()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start) / (PASSES * len(calls))


def host_time(calls: Sequence[Call]) -> float:
    """Microseconds until a call returns. There are few, so none waits for room in the queue."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for call in itertools.islice(itertools.cycle(calls), HOST_CALLS):
        call()
    return 1e6 * (time.perf_counter() - start) / HOST_CALLS


def checked_calls(n: int, k: int) -> dict[str, list[Call]]:
    x = torch.randn(1, k, device="cuda", dtype=torch.bfloat16)
    w = nvfp4.quantize(torch.randn(n, k, device="cuda", dtype=torch.bfloat16))
    exact, size = nvfp4.dequantize(w, torch.float32), n * k * 9 // 16
    rounded = nvfp4.dequantize(nvfp4.quantize(x), torch.float32)
    dense = torch.nn.Linear(k, n, bias=False, device="meta")
    dense.weight = torch.nn.Parameter(exact.bfloat16())
    contenders: dict[str, list[Call]] = {}
    for name, layers, operand in [
        (TORCH, copies(dense, 2 * n * k), x.float()),
        ("`Linear`", copies(nvfp4.Linear(w), size), x.float()),
        ('`Linear`, `"fp8"`', copies(nvfp4.Linear(w, quantize_input="fp8"), size), x.float()),
        ("`Linear`, `quantize_input`", copies(nvfp4.Linear(w, quantize_input=True), size), rounded),
    ]:
        require_close(name, layers[0](x), operand @ exact.T)
        contenders[name] = [partial(layer, x) for layer in layers]
    return contenders


def measure(n: int, k: int) -> dict[str, dict[str, Time]]:
    contenders = checked_calls(n, k)
    graph = take_turns(contenders, length=24)
    eager = sample_in_turns({name: partial(wall_time, c) for name, c in contenders.items()})
    host = sample_in_turns({name: partial(host_time, c) for name, c in contenders.items()})
    return {
        name: {
            "Eager": Time.of(eager[name]),
            "In a graph": graph[name],
            "Host": Time.of(host[name]),
        }
        for name in contenders
    }


def report(results: dict[tuple[int, int], dict[str, dict[str, Time]]]) -> None:
    def over_torch(name: str, column: str) -> str:
        return mean_ratio((t[name][column], t[TORCH][column]) for t in results.values())

    means = [
        (name, {column: over_torch(name, column) for column in cells})
        for name, cells in next(iter(results.values())).items()
        if name != TORCH
    ]
    print_table("Time over torch's at M = 1, geometric mean", means)
    rows = [
        (f"{n} × {k} | {name}", cells)
        for (n, k), times in results.items()
        for name, cells in times.items()
    ]
    print_table("N × K | Layer", rows)


def main() -> None:
    machine = begin()
    print(f"{machine}; microseconds")
    with torch.no_grad():
        report({shape: measure(*shape) for shape in SHAPES})


if __name__ == "__main__":
    main()
