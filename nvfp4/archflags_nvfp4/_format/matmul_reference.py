"""The matmul ops in plain torch, for CPU tensors: decode exactly, sum in fp32, round once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch

from .reference import decode
from .tensor import Operand


def _product(
    left: torch.Tensor, scale: torch.Tensor, right: Operand, bias: torch.Tensor | None
) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        out = left @ decode(right).T
    if left.shape[-1] > 0:  # an empty operand's global scale means nothing
        out *= scale
    return out if bias is None else out + bias


@torch.no_grad()
def gemm(a: Operand, b: Operand, bias: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor:
    scale = a.global_scale.reshape(()) * b.global_scale.reshape(())
    return _product(decode(a), scale, b, bias).to(dtype)


@torch.no_grad()
def linear(x: torch.Tensor, w: Operand, bias: torch.Tensor | None) -> torch.Tensor:
    values = x.to(torch.float32, memory_format=torch.contiguous_format)
    return _product(values, w.global_scale.reshape(()), w, bias).to(x.dtype)


def group_rows(group_sizes: torch.Tensor, rows: int) -> Iterator[tuple[int, slice]]:
    """Each group that has rows. A negative size counts as 0, and groups end at the last row."""
    start = 0
    for group, size in enumerate(group_sizes.tolist()):
        end = min(start + max(size, 0), rows)
        if end > start:
            yield group, slice(start, end)
        start = end


@torch.no_grad()
def grouped_linear(
    x: torch.Tensor, w: Sequence[Operand], group_sizes: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    out = x.new_zeros(x.shape[0], w[0].data.shape[0])
    for group, rows in group_rows(group_sizes, x.shape[0]):
        out[rows] = linear(x[rows], w[group], None if bias is None else bias[group])
    return out
