"""A weight in the private layout of its GPU's fastest `linear` kernel, and back."""

from __future__ import annotations

import ctypes
from typing import NoReturn

import torch
from torch import Tensor

from .._abi import pack as abi
from .._abi.base import CTensor
from .._abi.library import NoVariantError
from .._format.layout import scales_shape
from .._format.tensor import Operand
from .calls import aligned_operand, c_tensor, make_call
from .registry import define

LAYOUT = "packed-sm90-v1"  # the only one so far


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


def pack(w: Operand) -> Operand:
    w, size = aligned_operand(w), ctypes.c_size_t()
    call, described = make_call(w.data, None), c_tensor(w)
    abi.packed_bytes(call, described, size)
    packed = w.data.new_empty(size.value)
    abi.pack(call, described, packed.data_ptr())
    return Operand(packed, None, w.global_scale, LAYOUT)


def _new_plain(
    packed: Tensor, global_scale: Tensor, layout: str, rows: int, cols: int
) -> tuple[Tensor, Tensor]:
    return packed.new_empty(rows, cols // 2), packed.new_empty(scales_shape(rows, cols, "linear"))


def _unpack_cpu(*_: object) -> NoReturn:
    raise ValueError("a packed weight runs only on the GPU that it was packed for")


def _unpack_cuda(
    packed: Tensor, global_scale: Tensor, layout: str, rows: int, cols: int
) -> tuple[Tensor, Tensor]:
    source = aligned_operand(Operand(packed, None, global_scale, layout))
    address = c_tensor(source, shape=(rows, cols)).data
    data, scales = _new_plain(packed, global_scale, layout, rows, cols)
    described = c_tensor(Operand(data, scales, global_scale, "linear"))
    abi.unpack(make_call(packed, None), address, described)
    return data, scales


unpack = define(
    "unpack(Tensor packed, Tensor global_scale, str layout, SymInt rows, SymInt cols)"
    " -> (Tensor, Tensor)",
    cpu=_unpack_cpu,
    cuda=_unpack_cuda,
    fake=_new_plain,
)


def plain(w: Operand, rows: int, cols: int) -> Operand:
    """`w`, or if it is packed a copy with row-major scales."""
    if w.scales is not None:
        return w
    data, scales = unpack(w.data, w.global_scale, w.layout, rows, cols)
    return Operand(data, scales, w.global_scale, "linear")
