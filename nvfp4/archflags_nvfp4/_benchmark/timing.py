"""How a GPU's time is taken, by the benchmark command and by the scripts in benchmarks/."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from .._format.tensor import QuantizedTensor
from .turns import Time, sample_in_turns

REPLAYS = 2  # to a turn
FP8_ERROR = 0.04  # the most that `linear_fp8` may differ from the exact product of Gaussian data

Call = Callable[[], Any]


class WrongResultError(Exception):
    """A contender's output is wrong, so its time would mean nothing."""


def capture(calls: Sequence[Call]) -> torch.cuda.CUDAGraph:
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


def rotated_bytes() -> int:
    """Several times L2: inputs that are this large together come from memory."""
    cache: int = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return max(200 << 20, 3 * cache)


def copies(value: Any, size: int) -> list[Any]:
    return [value, *(copy.deepcopy(value) for _ in range(max(rotated_bytes() // size, 1)))]


def keeping_outputs(calls: Sequence[Call]) -> list[Call]:
    """For large outputs: the allocator would hand every call the same cached lines."""
    outputs: list[object] = []

    def keep(call: Call) -> None:
        outputs.append(call())

    return [partial(keep, call) for call in calls]


def _tensors(result: Any) -> list[torch.Tensor]:
    if isinstance(result, QuantizedTensor):
        return [result.data, result.scales, result.global_scale]
    if isinstance(result, torch.Tensor):
        return [result]
    return [tensor for part in result for tensor in _tensors(part)]


def require_equal(name: str, result: Any, expected: Any) -> None:
    """For tensors, NVFP4 tensors and lists of them, on any devices."""
    pairs = zip(_tensors(result), _tensors(expected), strict=True)
    if not all(torch.equal(ours, theirs.to(ours.device)) for ours, theirs in pairs):
        raise WrongResultError(f"{name} is wrong: its bytes differ from the reference's")


def require_close(name: str, out: Any, expected: torch.Tensor, limit: float = 1e-2) -> None:
    """`out` is a product, or a list of the groups' products."""
    whole = torch.cat(out) if isinstance(out, list) else out
    error = float((whole.float() - expected).norm() / expected.norm())
    if not error < limit:
        raise WrongResultError(f"{name} is wrong: its relative error is {error:.3g}")


def take_turns(contenders: Mapping[str, Sequence[Call]], length: int) -> dict[str, Time]:
    """Microseconds per call, without the host's cost. Each graph has at least `length` calls.

    Give each call its own inputs, together larger than L2, or this measures the cache.
    """
    chains = {name: [*calls] * -(-length // len(calls)) for name, calls in contenders.items()}
    replays = {name: partial(replay_time, capture(c), len(c)) for name, c in chains.items()}
    return {name: Time.of(samples) for name, samples in sample_in_turns(replays).items()}
