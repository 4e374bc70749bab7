"""Time `Experts` beside humming, bf16 `torch._grouped_mm` and a read of the weights.

    python -m benchmarks.experts

Needs a Hopper GPU and `pip install humming-kernels`. Every result is checked before it is timed.
`Experts` starts from `topk_ids`; the others get their routing tables ready-made.
"""

from __future__ import annotations

import importlib.metadata
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._benchmark.timing import Call, require_close, rotated_bytes, take_turns
from archflags_nvfp4._benchmark.turns import Time, print_table, sample_in_turns
from benchmarks import humming_experts as humming
from benchmarks.eager import host_time
from benchmarks.read_floor import read_bytes
from benchmarks.start import begin


class Shape(NamedTuple):
    experts: int
    hidden: int
    inner: int
    top: int

    def __str__(self) -> str:
        return ", ".join(map(str, self))


SHAPES = [Shape(128, 2048, 768, 8), Shape(8, 4096, 14336, 2)]  # Qwen3-30B-A3B's and Mixtral's
TOKENS = [1, 32, 512, 4096]
OURS, BF16 = "`Experts`", "bf16"
PEERS = {f"humming {mode.partition('_')[0]}": mode for mode in humming.MODES}


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def routings(shape: Shape, tokens: int) -> list[tuple[Tensor, Tensor]]:
    """Ids and weights. A lone token takes each expert in turn, so that none is still in L2."""
    if tokens == 1:
        every = torch.randperm(shape.experts, device="cuda").view(-1, 1, shape.top).unbind()
    else:
        scores = torch.rand(2, tokens, shape.experts, device="cuda")
        every = scores.topk(shape.top).indices.unbind()
    return [(ids.clone(), _normal(tokens, shape.top).float().softmax(1)) for ids in every]


@torch.compile(dynamic=False, fullgraph=True)
def _swiglu(both: Tensor) -> Tensor:
    gate, up = both.chunk(2, dim=1)
    return torch.nn.functional.silu(gate) * up


class Model:
    """One layer's weights, as each contender holds them."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        experts, hidden, inner, _ = shape
        # humming has one global scale for an expert's gate and up.
        both = [nvfp4.quantize(_normal(2 * inner, hidden) / hidden**0.5) for _ in range(experts)]
        down = [nvfp4.quantize(_normal(hidden, inner) / inner**0.5) for _ in range(experts)]
        gate, up = (
            [
                nvfp4.QuantizedTensor(w.data[rows], w.scales[rows], w.global_scale, "linear")
                for w in (each.with_layout("linear") for each in both)
            ]
            for rows in (slice(inner), slice(inner, None))
        )
        self.ours = nvfp4.Experts(gate, up, down)
        self.quantized = both, down
        self.humming = humming.stacked(both), humming.stacked(down)
        self.dense = [torch.stack([*map(nvfp4.dequantize, w)]).mT for w in (both, down)]
        self.expert_bytes = 3 * hidden * inner * 9 // 16
        self.raw = torch.zeros(experts * self.expert_bytes, dtype=torch.uint8, device="cuda")
        self.raw.random_()
        assert len(self.raw) > rotated_bytes(), "these weights would stay in L2"

    def expected(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        out = torch.zeros(x.shape, device=x.device)
        for expert in set(ids.flatten().tolist()):
            tokens, places = (ids == expert).nonzero(as_tuple=True)
            both, down = (nvfp4.dequantize(w[expert], torch.float32) for w in self.quantized)
            gate, up = (x[tokens].float() @ both.T).chunk(2, dim=1)
            result = (torch.nn.functional.silu(gate) * up) @ down.T
            out.index_add_(0, tokens, result * weights[tokens, places, None])
        return out

    def _in_bf16(self, x: Tensor, ids: Tensor, weights: Tensor) -> Call:
        tokens, places = humming.by_expert(ids)
        ends = ids.flatten().bincount(minlength=self.shape.experts).cumsum(0, dtype=torch.int32)

        def run() -> Tensor:
            hidden = _swiglu(torch._grouped_mm(x.index_select(0, tokens), self.dense[0], ends))
            rows = torch._grouped_mm(hidden, self.dense[1], ends)
            return humming.weighted_sum(rows, weights, places)

        return run

    def contenders(self, tokens: int) -> dict[str, list[Call]]:
        """Each has a call for every routing, and has given the right result for the first."""
        torch.compiler.reset()  # or dynamo's limit on recompilations is reached
        x, routes = _normal(tokens, self.shape.hidden), routings(self.shape, tokens)
        calls: dict[str, list[Call]] = {OURS: [partial(self.ours, x, *each) for each in routes]}
        for name, mode in PEERS.items():
            calls[name] = [humming.whole_layer(*self.humming, mode, x, *each) for each in routes]
        calls[BF16] = [self._in_bf16(x, *each) for each in routes]
        expected = self.expected(x, *routes[0])
        for name, each in calls.items():
            require_close(f"{name} at {self.shape} with {tokens} tokens", each[0](), expected)
        return calls | {"read": list(self._reads([ids for ids, _ in routes]))}

    def _reads(self, routes: Sequence[Tensor]) -> Iterator[Call]:
        """As many bytes as the chosen experts have, in one piece, and each time another."""
        for turn, ids in enumerate(routes):
            size = len(set(ids.flatten().tolist())) * self.expert_bytes
            start = min(turn * size, len(self.raw) - size)
            yield partial(read_bytes, self.raw[start : start + size])


def report_host(models: Sequence[Model]) -> None:
    rows = []
    for tokens in TOKENS[:3]:
        dense = torch.nn.Linear(2048, 2048, bias=False, device="cuda", dtype=torch.bfloat16)
        calls = {"`torch.nn.Linear`": partial(dense, _normal(tokens, 2048))}
        for model in models:
            inputs = _normal(tokens, model.shape.hidden), *routings(model.shape, tokens)[0]
            calls[f"{model.shape.experts} experts"] = partial(model.ours, *inputs)
        samplers = {name: partial(host_time, [call]) for name, call in calls.items()}
        times = {name: Time.of(each[1:]) for name, each in sample_in_turns(samplers, 10).items()}
        linear, ours, *_ = (each.median for each in times.values())
        rows.append((str(tokens), {**times, "128 over `Linear`": f"{ours / linear:.2f}"}))
    print_table("Host time of an eager call, tokens", rows)


def main() -> None:
    machine = begin()
    print(f"{machine}, humming {importlib.metadata.version('humming-kernels')}; microseconds")
    rows, speeds = [], []
    with torch.no_grad():
        models = [Model(shape) for shape in SHAPES]
        report_host(models)
        for model in models:
            for tokens in TOKENS:
                times = take_turns(model.contenders(tokens), length=16 if tokens == 1 else 4)
                speeds.append(min(times[name].median for name in PEERS) / times[OURS].median)
                cells = {**times, "Speed over humming": f"{speeds[-1]:.2f}"}
                rows.append((f"{model.shape} | {tokens}", cells))
    print_table("Experts, hidden, inner, top | Tokens", rows)
    mean = statistics.geometric_mean(speeds)
    print(
        f"\nOver humming's better mode: {mean:.2f} as a geometric mean, {min(speeds):.2f} at least"
    )


if __name__ == "__main__":
    main()
