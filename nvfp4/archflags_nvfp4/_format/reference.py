"""The format's definition in plain torch. CPU tensors run it, and every kernel gives its bytes.

Every step is fp32 and rounds to nearest even. Divisors are tensors, because torch turns a
division that involves a Python number into a multiplication by a rounded reciprocal.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch

from .constants import (
    AMAX_PER_GLOBAL_SCALE,
    BLOCK,
    FLT_MAX,
    FLT_MIN,
    MAGNITUDES,
    MAX_CODE,
    MAX_SCALE,
    NAN_SCALE,
    RHT_SIGNS,
    SIGN_BIT,
)
from .layout import from_linear, to_linear
from .search import best_scales
from .tensor import Operand, Parts

_LOW_32 = 0xFFFFFFFF
# The steps make temporaries of many times their input, so a matrix takes them in tiles of this many
# values. Those also stay in a CPU's cache. A GPU, which only checks results with this, takes more.
_TILE_VALUES = 2**16


class Mode(NamedTuple):
    layout: str = "swizzled"
    square: bool = False  # 16 x 16 values share a scale
    rht: bool = False
    seed: int | None = None  # for stochastic rounding
    search: bool = False


def _fp32(values: object, like: torch.Tensor) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device=like.device)


def _signs(like: torch.Tensor) -> torch.Tensor:
    return _fp32([-1.0 if RHT_SIGNS >> i & 1 else 1.0 for i in range(BLOCK)], like)


def _butterflies(blocks: torch.Tensor) -> torch.Tensor:
    for stride in (1, 2, 4, 8):
        a, b = torch.unflatten(blocks, -1, (BLOCK // (2 * stride), 2, stride)).unbind(-2)
        blocks = torch.stack((a + b, a - b), dim=-2).flatten(-3)
    return blocks


def philox(counter: list[torch.Tensor], key: int) -> list[torch.Tensor]:
    """Philox4x32-10 on int64 tensors that hold 32-bit words."""
    c0, c1, c2, c3 = counter
    k0, k1 = key & _LOW_32, key >> 32 & _LOW_32
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57  # they wrap, which keeps all 64 bits
        c0, c2 = (p1 >> 32 ^ c1 ^ k0) & _LOW_32, (p0 >> 32 ^ c3 ^ k1) & _LOW_32
        c1, c3 = p1 & _LOW_32, p0 & _LOW_32
        k0, k1 = (k0 + 0x9E3779B9) & _LOW_32, (k1 + 0xBB67AE85) & _LOW_32
    return [c0, c1, c2, c3]


def _random_bits(index: torch.Tensor, seed: int) -> torch.Tensor:
    """16 bits for each of the 8 values that take the counter `index`."""
    zero = torch.zeros_like(index)
    words = torch.stack(philox([index & _LOW_32, index >> 32, zero, zero], seed), dim=-1)
    return torch.stack((words & 0xFFFF, words >> 16), dim=-1)


def _e2m1_codes(values: torch.Tensor, random_bits: torch.Tensor | None) -> torch.Tensor:
    """The saturating code of each fp32 value: the nearest, or at random one of its neighbours."""
    grid = _fp32(MAGNITUDES, values)
    size = values.abs().clamp(max=MAX_CODE).contiguous()
    below = torch.bucketize(size, grid[1:-1], right=True)
    fraction = (size - grid[below]) / grid.diff()[below]  # exact: the steps are powers of two
    if random_bits is None:
        up = (fraction > 0.5) | ((fraction == 0.5) & (below % 2 == 1))
    else:
        up = (fraction * 65536).long() + random_bits.view(values.shape) >= 65536
    return (below + up + SIGN_BIT * values.signbit()).to(torch.uint8)


class TensorScale(NamedTuple):
    """The factor that takes a matrix into the format's range, and the one that brings it back."""

    encode: torch.Tensor
    decode: torch.Tensor
    usable: torch.Tensor  # a kernel cannot refuse a bad given value, so it makes every value NaN

    @classmethod
    def from_amax(cls, amax: torch.Tensor) -> TensorScale:
        one = _fp32(1.0, amax)
        usable = amax.isfinite() & (amax >= 0)
        encode = (_fp32(AMAX_PER_GLOBAL_SCALE, amax) / amax).clamp(max=FLT_MAX)
        encode = torch.where(usable & (amax > 0), encode, one)
        return cls(encode, one / encode, usable)

    @classmethod
    def from_stored(cls, scale: torch.Tensor, is_divisor: bool) -> TensorScale:
        one = _fp32(1.0, scale)
        usable = scale.isfinite() & (scale >= FLT_MIN)
        scale = torch.where(usable, scale, one)
        return cls(scale, one / scale, usable) if is_divisor else cls(one / scale, scale, usable)

    @classmethod
    def of_rows(cls, x: torch.Tensor, stored: torch.Tensor | None, is_divisor: bool) -> TensorScale:
        """`[rows, 1]`: the one stored for each row, or where that is 0 the one of its own amax."""
        finite = torch.nn.functional.pad(x.float().abs().nan_to_num(nan=0.0, posinf=0.0), (0, 1))
        measured = cls.from_amax(finite.amax(dim=1, keepdim=True))
        if stored is None:
            return measured
        stored = stored.reshape(-1, 1)
        given = cls.from_stored(stored, is_divisor)
        return cls(*(torch.where(stored == 0, a, b) for a, b in zip(measured, given, strict=True)))


def _tiles(
    like: torch.Tensor, rows: int, cols: int, row_step: int = 1
) -> Iterator[tuple[slice, slice]]:
    """Ranges of rows, and of blocks, that cover a matrix."""
    blocks = cols // BLOCK
    size = (_TILE_VALUES if like.is_cpu else _TILE_VALUES << 10) // BLOCK
    width = max(1, min(blocks, size // row_step))
    height = size // width // row_step * row_step
    for top, left in itertools.product(range(0, rows, height), range(0, blocks, width)):
        yield slice(top, min(top + height, rows)), slice(left, min(left + width, blocks))


def _transformed(blocks: torch.Tensor, mode: Mode) -> torch.Tensor:
    blocks = blocks.float().contiguous()
    return (_butterflies(blocks * _signs(blocks)) * 0.25).bfloat16().float() if mode.rht else blocks


def _quantize_tile(
    blocks: torch.Tensor, scale: TensorScale, mode: Mode, random_bits: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The packed codes and the scales of fp32 `[rows, blocks, 16]`."""
    block_amax = blocks.abs().amax(dim=-1)
    if mode.square:
        squares = torch.unflatten(block_amax, 0, (-1, BLOCK))
        block_amax = squares.amax(dim=1).repeat_interleave(BLOCK, dim=0)
    spoiled = ~block_amax.isfinite()
    scales = block_amax * (scale.encode * _fp32(1 / MAX_CODE, blocks))
    scales = scales.clamp(max=MAX_SCALE).to(torch.float8_e4m3fn)
    if mode.search:
        scales = best_scales(blocks, scales, scale.encode, scale.decode)
    multiplier = (_fp32(1.0, blocks) / (scales.float() * scale.decode)).clamp(max=FLT_MAX)
    scaled = (blocks * multiplier.unsqueeze(-1)).masked_fill(spoiled.unsqueeze(-1), 0.0)
    codes = _e2m1_codes(scaled, random_bits)
    pairs = codes[..., 0::2] | codes[..., 1::2] << 4
    return pairs, scales.view(torch.uint8).masked_fill(spoiled, NAN_SCALE)


def quantize(x: torch.Tensor, mode: Mode, scale: TensorScale | None = None) -> Parts:
    """`x` in blocks along its rows. Without a `scale`, its amax is measured."""
    rows, cols = x.shape
    blocks = torch.unflatten(x, 1, (cols // BLOCK, BLOCK))
    tiles = list(_tiles(x, rows, cols, BLOCK if mode.square else 1))
    if scale is None:
        amax = _fp32(0.0, x)
        for tile in tiles:
            finite = _transformed(blocks[tile], mode).abs().nan_to_num(nan=0.0, posinf=0.0)
            amax = amax.maximum(finite.max())
        scale = TensorScale.from_amax(amax)

    data = torch.empty(rows, cols // 2, dtype=torch.uint8, device=x.device)
    scales = torch.empty(rows, cols // BLOCK, dtype=torch.uint8, device=x.device)
    pairs = data.view(rows, cols // BLOCK, BLOCK // 2)
    for tile in tiles:
        bits = None
        if mode.seed is not None:  # value i of the matrix takes half-word i % 8 of counter i / 8
            row, block = (torch.arange(r.start, r.stop, device=x.device) for r in tile)
            first = (row[:, None] * (cols // BLOCK) + block) * 2
            bits = _random_bits(torch.stack((first, first + 1), dim=-1), mode.seed)
        values = _transformed(blocks[tile], mode)
        pairs[tile], scales[tile] = _quantize_tile(values, scale, mode, bits)
    global_scale = scale.decode.masked_fill(~scale.usable, torch.nan)
    return Parts(data, from_linear(scales, mode.layout), global_scale)


def round_rows(x: torch.Tensor, scale: TensorScale) -> torch.Tensor:
    """What `decode` gives for `x` once it is quantized with `TensorScale.of_rows`."""
    blocks = torch.unflatten(x.float(), 1, (x.shape[1] // BLOCK, BLOCK))
    pairs, scales = _quantize_tile(blocks, scale, Mode(), random_bits=None)
    values = decode(Operand(pairs.flatten(1), scales, scale.decode, "linear"))
    return values.masked_fill(~scale.usable, torch.nan)


def _decoded_tiles(q: Operand) -> Iterator[tuple[tuple[slice, slice], torch.Tensor, torch.Tensor]]:
    """Each tile, with its codes' values as `[rows, blocks, 16]` and its scales' as `[..., 1]`."""
    assert q.scales is not None
    rows, cols = q.shape
    signed = _fp32([*MAGNITUDES, *(-size for size in MAGNITUDES)], q.data)
    pair_values = torch.cartesian_prod(signed, signed).flip(1)  # by byte; the low nibble is first
    pairs = torch.unflatten(q.data, 1, (cols // BLOCK, BLOCK // 2))
    scales = to_linear(q.scales, rows, cols, q.layout).view(torch.float8_e4m3fn)
    for tile in _tiles(q.data, rows, cols):
        codes = torch.nn.functional.embedding(pairs[tile].int(), pair_values)
        yield tile, codes.flatten(-2), scales[tile].float().unsqueeze(-1)


def decode(q: Operand) -> torch.Tensor:
    """`e2m1(code) * e4m3(block scale)` as fp32 `[rows, cols]`. It is exact."""
    rows, cols = q.shape
    out = q.data.new_empty(rows, cols // BLOCK, BLOCK, dtype=torch.float32)
    for tile, codes, scales in _decoded_tiles(q):
        out[tile] = codes * scales
    return out.view(rows, cols)


@torch.no_grad()
def dequantize(q: Operand, out: torch.Tensor, *, rht: bool, divide: bool) -> None:
    """Fill `[rows, cols]`, in the input's basis. `divide` is compressed-tensors' arithmetic."""
    blocks = torch.unflatten(out, 1, (out.shape[1] // BLOCK, BLOCK))
    factor = q.global_scale.reshape(1, 1, 1)
    for tile, codes, scales in _decoded_tiles(q):
        if rht:  # on the codes, where it is exact
            codes = _butterflies(codes) * (0.25 * _signs(out))
        blocks[tile] = codes * (scales / factor) if divide else codes * scales * factor
