"""The link from a quantized tensor to the matrix that it was made from."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch


class Source(NamedTuple):
    """The rows of a matrix that were quantized, for a gradient that passes straight through."""

    matrix: torch.Tensor | weakref.ref[torch.Tensor]
    start: int = 0

    @classmethod
    def of(cls, x: torch.Tensor) -> Source | None:
        """A leaf is not kept alive: quantizing a model's weights must free them.

        Any other matrix is copied, since a later change in place would rewrite its history.
        """
        if not torch.is_grad_enabled():
            return None
        return cls(weakref.ref(x) if not torch.compiler.is_compiling() and x.is_leaf else x.clone())

    def split(self, sizes: Sequence[int]) -> list[Source | None]:
        sources: list[Source | None] = []
        start = 0
        for size in sizes:
            sources.append(Source(self.matrix, start))
            start = start + size
        return sources

    def rows(self, count: int) -> torch.Tensor | None:
        """The rows, if they still want a gradient."""
        matrix = self.matrix if isinstance(self.matrix, torch.Tensor) else self.matrix()
        if matrix is None or not matrix.requires_grad:
            return None
        return matrix if matrix.shape[0] == count else matrix[self.start : self.start + count]
