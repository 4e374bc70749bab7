"""Every expert's weight for one product, as experts.h lays them out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._abi.experts import EXPERT_ROWS
from .._format.constants import BLOCK
from .._format.layout import from_linear, scales_shape, to_linear
from .._format.tensor import Operand
from . import pack


class Stack(NamedTuple):
    """An expert has one or two matrices `[rows, cols]`, whose rows take turns, and then padding.

    The methods move one expert at a time, so their temporaries are of that size.
    """

    data: Tensor  # [experts, padded_rows, cols / 2], or [experts, bytes] if packed
    scales: Tensor | None  # swizzled; None if packed
    global_scales: Tensor  # [experts, matrices]
    layout: str
    rows: int
    cols: int

    @classmethod
    def blank(cls, global_scales: Tensor, rows: int, cols: int, packed: bool) -> Stack:
        """All codes and block scales are zero. It keeps `global_scales`, and takes its device."""
        experts, matrices = global_scales.shape
        height = _padded(matrices * rows)
        one = Operand(
            global_scales.new_zeros(height, cols // 2, dtype=torch.uint8),
            global_scales.new_zeros(scales_shape(height, cols, "swizzled"), dtype=torch.uint8),
            global_scales[0, 0],
            "swizzled",
        )
        data, scales, _, layout = pack.pack(one) if packed else one
        data = data.expand(experts, *data.shape).contiguous()
        scales = None if scales is None else scales.expand(experts, *scales.shape).contiguous()
        return cls(data, scales, global_scales, layout, rows, cols)

    @property
    def matrices(self) -> int:
        return self.global_scales.shape[1]

    @property
    def padded_rows(self) -> int:
        return _padded(self.matrices * self.rows)

    @property
    def is_packed(self) -> bool:
        return self.scales is None

    def read(self, expert: int) -> list[Operand]:
        """Copies of an expert's matrices, with row-major scales."""
        data, scales = self._fetch(expert)
        return [
            Operand(_copy(data[rows]), _copy(scales[rows]), scale.clone(), "linear")
            for rows, scale in zip(self._turns(), self.global_scales[expert], strict=True)
        ]

    def write(self, expert: int, matrices: Sequence[Operand]) -> None:
        """Take their codes and block scales, from any device, but not their global scales."""
        data = self.data.new_zeros(self.padded_rows, self.cols // 2)
        scales = self.data.new_zeros(self.padded_rows, self.cols // BLOCK)
        for rows, w in zip(self._turns(), matrices, strict=True):
            assert w.scales is not None
            data[rows] = w.data.to(data.device)
            scales[rows] = to_linear(w.scales.to(data.device), self.rows, self.cols, w.layout)
        self._store(expert, data, scales)

    def converted(self, packed: bool) -> Stack:
        if packed == self.is_packed:
            return self
        other = Stack.blank(self.global_scales, self.rows, self.cols, packed)
        for expert in range(len(self.data)):
            other._store(expert, *self._fetch(expert))
        return other

    def check(self, name: str, experts: int) -> None:
        """Refuse parts that do not make one stack: a kernel would read past their ends."""
        height, factors = self.padded_rows, self.global_scales
        parts: list[tuple[Tensor, torch.dtype, tuple[int, ...]]]
        parts = [(factors, torch.float32, (experts, self.matrices))]
        if self.is_packed != self.layout.startswith("packed"):
            raise ValueError(f"{name}'s scales do not fit its layout, {self.layout!r}")
        if self.scales is None:
            parts.append((self.data, torch.uint8, (experts, self.data.shape[-1])))
        else:
            shape = scales_shape(height, self.cols, "swizzled")
            parts.append((self.data, torch.uint8, (experts, height, self.cols // 2)))
            parts.append((self.scales, torch.uint8, (experts, *shape)))
        for tensor, *wanted in parts:
            found = [tensor.dtype, tuple(tensor.shape)]
            if found != wanted or tensor.device != factors.device:
                raise ValueError(
                    f"a part of {name} is {found} on {tensor.device}, and must be {wanted} on "
                    f"{factors.device}; change a layer only through load_state_dict() and to()"
                )

    def _turns(self) -> list[slice]:
        return [slice(i, self.matrices * self.rows, self.matrices) for i in range(self.matrices)]

    def _fetch(self, expert: int) -> tuple[Tensor, Tensor]:
        """Codes and row-major scales, with the padding."""
        shape, scales = (self.padded_rows, self.cols), self.scales
        scales = None if scales is None else scales[expert]
        w = Operand(self.data[expert], scales, self.global_scales[expert, 0], self.layout)
        data, scales, _, layout = pack.plain(w, *shape)
        assert scales is not None
        return data, to_linear(scales, *shape, layout)

    def _store(self, expert: int, data: Tensor, scales: Tensor) -> None:
        if self.scales is None:
            data = pack.pack(Operand(data, scales, self.global_scales[expert, 0], "linear")).data
        else:
            self.scales[expert] = from_linear(scales, "swizzled")
        self.data[expert] = data


def _padded(rows: int) -> int:
    return (rows + EXPERT_ROWS - 1) // EXPERT_ROWS * EXPERT_ROWS


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
