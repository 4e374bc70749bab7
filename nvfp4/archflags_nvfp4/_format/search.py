"""The reference's search for the block scales with the least squared error."""

from __future__ import annotations

import torch
from torch import Tensor

from .constants import FLT_MAX, MAX_CODE, NAN_SCALE, SEARCH_MARGIN, SEARCH_OFFSETS

_EXPONENT_BITS = 0x7F800000


def _nearest_e2m1(sizes: Tensor) -> Tensor:
    """In place. Adding 2^22 times its power of two leaves a magnitude one fractional bit."""
    sizes.clamp_(max=MAX_CODE)
    power = sizes.clamp(min=1.0).view(torch.int32).bitwise_and_(_EXPONENT_BITS)
    shift = power.view(torch.float32).mul_(2.0**22)
    return sizes.add_(shift).sub_(shift)


def best_scales(blocks: Tensor, usual: Tensor, encode: Tensor, decode: Tensor) -> Tensor:
    """The e4m3 scales of fp32 `[..., 16]`, given the usual ones and the tensor's two factors."""
    sizes = blocks.abs().movedim(-1, 0).contiguous()
    wanted = sizes * encode

    def squared_error(bits: Tensor) -> Tensor:
        """In units of the global scale, and summed by halves, as the kernels do."""
        scales = bits.view(torch.float8_e4m3fn).float()
        multiplier = (torch.ones_like(decode) / (scales * decode)).clamp(max=FLT_MAX)
        squares = _nearest_e2m1(sizes * multiplier).mul_(scales).sub_(wanted).square_()
        while (half := len(squares) // 2) > 0:
            squares = squares[:half] + squares[half:]
        return squares[0]

    best = bits = usual.view(torch.uint8)
    least = squared_error(bits) * SEARCH_MARGIN
    for offset in SEARCH_OFFSETS:
        candidate = (bits.short() + offset).clamp(1, NAN_SCALE - 1).to(torch.uint8)
        error = squared_error(candidate)
        better = error < least
        best, least = candidate.where(better, best), error.where(better, least)
    return best.view(torch.float8_e4m3fn)
