"""The format's definition in plain torch. CPU tensors run it, and every kernel gives its bytes.

Every step is fp32 and rounds to nearest even. Divisors are tensors, because torch turns a
division that involves a Python number into a multiplication by a rounded reciprocal.
"""

from __future__ import annotations

from typing import NamedTuple

import torch

from .constants import (
    AMAX_PER_GLOBAL_SCALE,
    BLOCK,
    FLT_MAX,
    MAGNITUDES,
    MAX_CODE,
    MAX_SCALE,
    NAN_SCALE,
    RHT_SIGNS,
    SIGN_BIT,
)
from .layout import from_linear, to_linear
from .tensor import Operand, Parts

_LOW_32 = 0xFFFFFFFF


class Mode(NamedTuple):
    layout: str = "swizzled"
    square: bool = False  # 16 x 16 values share a scale
    rht: bool = False
    seed: int | None = None  # for stochastic rounding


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


def _random_bits(like: torch.Tensor, seed: int) -> torch.Tensor:
    """16 bits for each element: element i takes half-word i % 8 of counter i / 8."""
    index = torch.arange(like.numel() // 8, device=like.device)
    zero = torch.zeros_like(index)
    words = torch.stack(philox([index & _LOW_32, index >> 32, zero, zero], seed), dim=-1)
    return torch.stack((words & 0xFFFF, words >> 16), dim=-1).view(like.shape)


def e2m1_codes(values: torch.Tensor, seed: int | None = None) -> torch.Tensor:
    """The saturating code of each fp32 value: the nearest, or with a seed one of its neighbours."""
    grid = _fp32(MAGNITUDES, values)
    size = values.abs().clamp(max=MAX_CODE).contiguous()
    below = torch.bucketize(size, grid[1:-1], right=True)
    fraction = (size - grid[below]) / grid.diff()[below]  # exact: the steps are powers of two
    if seed is None:
        up = (fraction > 0.5) | ((fraction == 0.5) & (below % 2 == 1))
    else:
        up = (fraction * 65536).long() + _random_bits(values, seed) >= 65536
    return (below + up + SIGN_BIT * values.signbit()).to(torch.uint8)


def quantize(x: torch.Tensor, mode: Mode, amax: torch.Tensor | None = None) -> Parts:
    """`x` in blocks along its rows."""
    rows, cols = x.shape
    blocks = x.float().contiguous().view(rows, cols // BLOCK, BLOCK)
    if mode.rht:
        blocks = (_butterflies(blocks * _signs(x)) * 0.25).bfloat16().float()

    one = _fp32(1.0, x)
    if amax is None:
        finite = blocks.abs().nan_to_num(nan=0.0, posinf=0.0)
        amax = finite.max() if finite.numel() else _fp32(0.0, x)
    amax = amax.reshape(())
    usable = amax.isfinite() & (amax >= 0)
    encode = torch.where(
        usable & (amax > 0), (_fp32(AMAX_PER_GLOBAL_SCALE, x) / amax).clamp(max=FLT_MAX), one
    )
    decode = one / encode

    block_amax = blocks.abs().amax(dim=-1)
    if mode.square:
        tiles = torch.unflatten(block_amax, 0, (rows // BLOCK, BLOCK))
        block_amax = tiles.amax(dim=1).repeat_interleave(BLOCK, dim=0)
    spoiled = ~block_amax.isfinite()
    scales = (
        (block_amax * (encode * _fp32(1 / MAX_CODE, x)))
        .clamp(max=MAX_SCALE)
        .to(torch.float8_e4m3fn)
    )
    multiplier = (one / (scales.float() * decode)).clamp(max=FLT_MAX)
    scaled = (blocks * multiplier.unsqueeze(-1)).masked_fill(spoiled.unsqueeze(-1), 0.0)

    codes = e2m1_codes(scaled, mode.seed).view(rows, cols // 2, 2)
    return Parts(
        codes[..., 0] | codes[..., 1] << 4,
        from_linear(scales.view(torch.uint8).masked_fill(spoiled, NAN_SCALE), mode.layout),
        decode.masked_fill(~usable, torch.nan),
    )


def _decode_parts(q: Operand) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes' values as `[rows, blocks, 16]` and the scales' as `[rows, blocks, 1]`."""
    assert q.scales is not None
    data, (rows, cols) = q.data, q.shape
    values = _fp32([*MAGNITUDES, *(-size for size in MAGNITUDES)], data)
    codes = torch.stack((data & 15, data >> 4), dim=-1).reshape(rows, cols // BLOCK, BLOCK)
    block_scales = to_linear(q.scales, rows, cols, q.layout).view(torch.float8_e4m3fn).float()
    return values[codes.int()], block_scales.unsqueeze(-1)


def decode(q: Operand) -> torch.Tensor:
    """`e2m1(code) * e4m3(block scale)` as fp32 `[rows, cols]`. It is exact."""
    blocks, block_scales = _decode_parts(q)
    return (blocks * block_scales).flatten(1)


@torch.no_grad()
def dequantize(q: Operand, *, rht: bool, divide: bool) -> torch.Tensor:
    """fp32 `[rows, cols]` in the input's basis. `divide` is compressed-tensors' arithmetic."""
    blocks, block_scales = _decode_parts(q)
    if rht:  # on the codes, where it is exact
        blocks = _butterflies(blocks) * (0.25 * _signs(q.data))
    factor = q.global_scale.reshape(1, 1, 1)
    values = blocks * (block_scales / factor) if divide else blocks * block_scales * factor
    return values.flatten(1)
