"""The quantizer's ops as torch knows them. Call one with the members of its problem."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._format import reference
from . import quantize_cuda
from .quantize_problems import (
    Dequantize,
    Problem,
    Quantize,
    QuantizeBoth,
    QuantizeScaled,
    QuantizeSearched,
    SplitQuantize,
)
from .registry import Kernel, define, require_reference


def _key(seed: Tensor | None) -> int | None:
    return None if seed is None else int(seed)


def _given(amax: Tensor | None) -> reference.TensorScale | None:
    return None if amax is None else reference.TensorScale.from_amax(amax.reshape(()))


def _quantize_cpu(p: Quantize) -> tuple[Tensor, ...]:
    x = p.x.T if p.columnwise else p.x
    mode = reference.Mode(layout=p.layout, square=p.square, rht=p.rht, seed=_key(p.seed))
    return tuple(reference.quantize(x, mode, _given(p.amax)))


def _scaled_cpu(p: QuantizeScaled) -> tuple[Tensor, ...]:
    scale = reference.TensorScale.from_stored(p.scale.reshape(()), p.is_divisor)
    return tuple(reference.quantize(p.x, reference.Mode(layout=p.layout), scale))


def _searched_cpu(p: QuantizeSearched) -> tuple[Tensor, ...]:
    mode = reference.Mode(layout=p.layout, rht=p.rht, search=True)
    return tuple(reference.quantize(p.x, mode, _given(p.amax)))


def _both_directions(x: Tensor, p: QuantizeBoth | SplitQuantize) -> tuple[Tensor, ...]:
    mode = reference.Mode(layout=p.layout, square=p.square, seed=_key(p.seed))
    return *reference.quantize(x, mode), *reference.quantize(x.T, mode._replace(rht=p.rht))


def _split_cpu(p: SplitQuantize) -> tuple[Tensor, ...]:
    results = [_both_directions(part, p) for part in p.x.split_with_sizes(p.splits)]
    return tuple(torch.cat([t.flatten() for t in same]) for same in zip(*results, strict=True))


def _dequantize_cpu(p: Dequantize) -> Tensor:
    p.q.check()
    out = p.new_output()
    reference.dequantize(p.q, out.T if p.columnwise else out, rht=p.rht, divide=p.divide)
    return out


def _define(schema: str, kind: type[Problem], *, on_cpu: Kernel, on_gpu: Kernel) -> Kernel:
    def cpu(*flat: Any) -> Any:
        problem = kind(*flat)
        require_reference(problem.variant)
        return on_cpu(problem)

    return define(
        schema,
        cpu=cpu,
        cuda=lambda *flat: on_gpu(kind(*flat)),
        fake=lambda *flat: kind(*flat).new_output(),
    )


quantize = _define(
    "quantize(Tensor x, Tensor? amax, Tensor? seed, str layout, bool square, bool columnwise,"
    " bool rht, str? variant) -> (Tensor, Tensor, Tensor)",
    Quantize,
    on_cpu=_quantize_cpu,
    on_gpu=quantize_cuda.quantize,
)
quantize_scaled = _define(
    "quantize_scaled(Tensor x, Tensor scale, bool is_divisor, str layout, str? variant)"
    " -> (Tensor, Tensor, Tensor)",
    QuantizeScaled,
    on_cpu=_scaled_cpu,
    on_gpu=quantize_cuda.quantize_scaled,
)
quantize_searched = _define(
    "quantize_searched(Tensor x, Tensor? amax, str layout, bool rht, str? variant)"
    " -> (Tensor, Tensor, Tensor)",
    QuantizeSearched,
    on_cpu=_searched_cpu,
    on_gpu=quantize_cuda.quantize_searched,
)
quantize_both = _define(
    "quantize_both(Tensor x, Tensor? seed, str layout, bool square, bool rht, str? variant)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    QuantizeBoth,
    on_cpu=lambda p: _both_directions(p.x, p),
    on_gpu=quantize_cuda.quantize_both,
)
split_quantize = _define(
    "split_quantize(Tensor x, SymInt[] splits, Tensor? seed, str layout, bool square, bool rht,"
    " str? variant) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    SplitQuantize,
    on_cpu=_split_cpu,
    on_gpu=quantize_cuda.split_quantize,
)
dequantize = _define(
    "dequantize(Tensor data, Tensor scales, Tensor global_scale, str layout, bool columnwise,"
    " ScalarType dtype, bool rht, bool divide, str? variant) -> Tensor",
    Dequantize,
    on_cpu=_dequantize_cpu,
    on_gpu=quantize_cuda.dequantize,
)
