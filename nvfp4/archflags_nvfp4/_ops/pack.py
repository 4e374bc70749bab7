"""A weight in the private layout of its GPU's fastest `linear` kernel, and back."""

from __future__ import annotations

import ctypes

import torch

from .._abi import pack as abi
from .._abi.base import CTensor
from .._abi.library import NoVariantError
from .._format.layout import scales_shape
from .._format.tensor import QuantizedTensor, operand
from .calls import aligned_operand, c_tensor, make_call


def can_pack(device: torch.device, variant: str | None = None) -> bool:
    """Whether a variant of `linear` on this device, or the one named, has a packed layout."""
    if device.type != "cuda":
        return False
    try:
        call = make_call(torch.empty(0, device=device), variant)
        abi.packed_bytes(call, CTensor(), ctypes.c_size_t())
    except NoVariantError:
        return False
    return True


def pack(w: QuantizedTensor) -> torch.Tensor:
    plain, size = aligned_operand(operand(w)), ctypes.c_size_t()
    call, described = make_call(plain.data, None), c_tensor(plain, w.rht)
    abi.packed_bytes(call, described, size)
    packed = plain.data.new_empty(size.value)
    abi.pack(call, described, packed.data_ptr())
    return packed


def unpack(
    packed: torch.Tensor, global_scale: torch.Tensor, rows: int, cols: int
) -> QuantizedTensor:
    data = packed.new_empty(rows, cols // 2)
    scales = packed.new_empty(scales_shape(rows, cols, "linear"))
    w = QuantizedTensor(data, scales, global_scale, "linear")
    abi.unpack(make_call(packed, None), packed.data_ptr(), c_tensor(operand(w)))
    return w
