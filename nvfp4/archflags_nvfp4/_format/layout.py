"""The two layouts of block scales."""

from __future__ import annotations

import torch

from .constants import BLOCK, TILE_BLOCKS, TILE_ROWS


def check_layout(layout: str) -> None:
    if layout not in ("swizzled", "linear"):
        raise ValueError(f"layout is {layout!r}; use 'swizzled' or 'linear'")


def _tiles(rows: int, blocks: int) -> tuple[int, int]:
    return (rows + TILE_ROWS - 1) // TILE_ROWS, (blocks + TILE_BLOCKS - 1) // TILE_BLOCKS


def scales_shape(rows: int, cols: int, layout: str) -> tuple[int, int]:
    if layout == "linear":
        return rows, cols // BLOCK
    down, across = _tiles(rows, cols // BLOCK)
    return down * TILE_ROWS, across * TILE_BLOCKS


def from_linear(scales: torch.Tensor, layout: str) -> torch.Tensor:
    """Row-major scales in `layout`, with zeros as padding."""
    if layout == "linear":
        return scales.contiguous()
    rows, blocks = scales.shape
    down, across = _tiles(rows, blocks)
    padded = scales.new_zeros(down * TILE_ROWS, across * TILE_BLOCKS)
    padded[:rows, :blocks] = scales
    tiles = padded.view(down, 4, 32, across, TILE_BLOCKS)
    return tiles.transpose(1, 3).reshape(padded.shape).contiguous()


def to_linear(scales: torch.Tensor, rows: int, cols: int, layout: str) -> torch.Tensor:
    """The row-major, unpadded scales of a `rows` x `cols` matrix."""
    if layout == "linear":
        return scales
    down, across = _tiles(rows, cols // BLOCK)
    tiles = scales.reshape(down, across, 32, 4, TILE_BLOCKS)
    padded = tiles.transpose(1, 3).reshape(down * TILE_ROWS, across * TILE_BLOCKS)
    return padded[:rows, : cols // BLOCK].contiguous()
