"""The arguments of each of the quantizer's ops, by name and in the order of its schema.

An op returns (data, scales, global_scale) for each direction that it makes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._format.layout import scales_shape
from .._format.tensor import Operand, Parts


def _new_parts(x: Tensor, layout: str, columnwise: bool) -> Parts:
    cols, rows = x.shape if columnwise else x.shape[::-1]
    return Parts(
        data=x.new_empty((rows, cols // 2), dtype=torch.uint8),
        scales=x.new_empty(scales_shape(rows, cols, layout), dtype=torch.uint8),
        global_scale=x.new_empty((), dtype=torch.float32),
    )


def directions(results: Sequence[Tensor]) -> tuple[Parts, Parts]:
    """The rowwise and the columnwise half of an op's six results."""
    return Parts(*results[:3]), Parts(*results[3:])


class Quantize(NamedTuple):
    x: Tensor
    amax: Tensor | None = None
    seed: Tensor | None = None
    layout: str = "swizzled"
    square: bool = False
    columnwise: bool = False
    rht: bool = False
    variant: str | None = None

    def new_output(self) -> tuple[Tensor, ...]:
        return tuple(_new_parts(self.x, self.layout, self.columnwise))


class QuantizeScaled(NamedTuple):
    x: Tensor
    scale: Tensor
    is_divisor: bool
    layout: str
    variant: str | None

    def new_output(self) -> tuple[Tensor, ...]:
        return tuple(_new_parts(self.x, self.layout, columnwise=False))


class QuantizeSearched(NamedTuple):
    x: Tensor
    amax: Tensor | None
    layout: str
    rht: bool
    variant: str | None

    def new_output(self) -> tuple[Tensor, ...]:
        return tuple(_new_parts(self.x, self.layout, columnwise=False))


class QuantizeBoth(NamedTuple):
    x: Tensor
    seed: Tensor | None
    layout: str
    square: bool
    rht: bool  # of the columnwise result alone
    variant: str | None

    def new_output(self) -> tuple[Tensor, ...]:
        rowwise = _new_parts(self.x, self.layout, columnwise=False)
        return *rowwise, *_new_parts(self.x, self.layout, columnwise=True)


class SplitQuantize(NamedTuple):
    x: Tensor
    splits: Sequence[int]
    seed: Tensor | None
    layout: str
    square: bool
    rht: bool
    variant: str | None

    def new_output(self) -> tuple[Tensor, ...]:
        """Six flat buffers, each with the splits' parts back to back."""
        x, cols = self.x, self.x.shape[1]
        rowwise = [scales_shape(rows, cols, self.layout) for rows in self.splits]
        columnwise = [scales_shape(cols, rows, self.layout) for rows in self.splits]
        buffers: list[Tensor] = []
        for shapes in rowwise, columnwise:
            buffers += (
                x.new_empty(x.shape[0] * cols // 2, dtype=torch.uint8),
                x.new_empty(sum(down * across for down, across in shapes), dtype=torch.uint8),
                x.new_empty(len(self.splits), dtype=torch.float32),
            )
        return tuple(buffers)


class Dequantize(NamedTuple):
    data: Tensor
    scales: Tensor
    global_scale: Tensor
    layout: str
    columnwise: bool = False
    dtype: torch.dtype = torch.bfloat16
    rht: bool = False
    divide: bool = False
    variant: str | None = None

    @property
    def q(self) -> Operand:
        return Operand(self.data, self.scales, self.global_scale, self.layout)

    def new_output(self) -> Tensor:
        shape = self.q.shape
        return self.data.new_empty(shape[::-1] if self.columnwise else shape, dtype=self.dtype)


Problem = Quantize | QuantizeScaled | QuantizeSearched | QuantizeBoth | SplitQuantize | Dequantize
