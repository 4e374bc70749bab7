"""`linear` for a layer whose weight is not packed. A large batch goes to torch's own matmul.

The weight is decoded a slab of rows at a time. torch cannot scale a product by a number that is on
the device, so the global scale goes into the decoded values, and they are rounded. That is why this
is an op of its own, and why it leaves fp16, whose range is too small, to `linear`.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._format.constants import TILE_ROWS
from . import matmul_ops
from .gradient_ops import values
from .matmul_problems import Linear
from .registry import define

# Decoding takes about as long as multiplying 200 rows. Hopper gains from 256, but other GPUs have
# less to gain, since `portable` uses their best instruction.
LEAST_ROWS = 1024
SLAB_BYTES = 128 << 20  # smaller products would fill their last wave of tiles less well


def pays(rows: int, dtype: torch.dtype) -> bool:
    return rows >= LEAST_ROWS and dtype == torch.bfloat16


@torch.no_grad()
def multiply(*flat: Any) -> Tensor:
    p = Linear.from_flat(*flat)
    if p.rows == 0 or p.cols == 0 or not pays(p.x.numel() // p.cols, p.x.dtype):
        out: Tensor = matmul_ops.linear(*flat)
        return out
    out = p.new_output()
    p.w.check()
    assert p.w.scales is not None
    x, products = p.x.reshape(-1, p.cols), out.view(-1, p.rows)
    tiles, most = -(-p.rows // TILE_ROWS), max(SLAB_BYTES // (TILE_ROWS * p.cols * x.itemsize), 1)
    slabs = -(-tiles // most)
    height = -(-tiles // slabs) * TILE_ROWS  # whole tiles, so that either layout of scales slices
    for top in range(0, p.rows, height):
        rows = slice(top, top + height)
        w = values(p.w._replace(data=p.w.data[rows], scales=p.w.scales[rows]), x.dtype)
        if p.bias is None:
            torch.mm(x, w.T, out=products[:, rows])
        else:
            torch.addmm(p.bias[rows], x, w.T, out=products[:, rows])
        del w  # before the next is made
    return out


linear = define(
    Linear.SCHEMA.replace("linear(", "linear_by_slabs("),
    cpu=matmul_ops.linear,
    cuda=multiply,
    fake=lambda *flat: Linear.from_flat(*flat).new_output(),
)
