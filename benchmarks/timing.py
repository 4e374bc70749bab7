"""GPU timing that the benchmarks share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from benchmarks.turns import Time, sample_in_turns

ROTATED_BYTES = 200 << 20  # several times L2, so that the weights come from memory
REPLAYS = 2  # to a turn

Call = Callable[[], torch.Tensor]


def capture(calls: Sequence[Callable[[], object]]) -> torch.cuda.CUDAGraph:
    """Run the calls once, to get compilation and lazy loading done, and record them as a graph."""
    for call in calls:
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    return graph


def replay_time(graph: torch.cuda.CUDAGraph, calls: int) -> float:
    """Microseconds for each of the graph's calls."""
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    graph.replay()  # keeps the GPU busy while the first timed replay is queued
    start.record()
    for _ in range(REPLAYS):
        graph.replay()
    end.record()
    torch.cuda.synchronize()
    return 1e3 * start.elapsed_time(end) / (REPLAYS * calls)


def copies(value: Any, size: int) -> list[Any]:
    return [value, *(copy.deepcopy(value) for _ in range(max(ROTATED_BYTES // size, 1)))]


def require_close(name: str, out: torch.Tensor, expected: torch.Tensor) -> None:
    error = float((out.float() - expected).norm() / expected.norm())
    if not error < 1e-2:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.3g}")


def take_turns(
    contenders: Mapping[str, Sequence[Callable[[], object]]], length: int
) -> dict[str, Time]:
    """Microseconds per call, without the host's cost. Each graph has at least `length` calls.

    Give each call its own inputs, together larger than L2, or this measures the cache.
    """
    chains = {name: [*calls] * -(-length // len(calls)) for name, calls in contenders.items()}
    replays = {name: partial(replay_time, capture(c), len(c)) for name, c in chains.items()}
    return {name: Time.of(samples) for name, samples in sample_in_turns(replays).items()}
