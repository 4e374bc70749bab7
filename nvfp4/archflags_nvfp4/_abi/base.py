"""base.h"""

from __future__ import annotations

import enum
import struct
from collections.abc import Callable
from ctypes import POINTER, Structure, c_char_p, c_int32, c_int64, c_size_t, c_void_p, sizeof
from typing import Any

from .library import function


class Dtype(enum.IntEnum):
    BF16 = 0
    FP16 = 1
    FP32 = 2


class Layout(enum.IntEnum):
    LINEAR = 0
    SWIZZLED = 1
    PACKED = 2


# By the names that the torch ops take, and so exported programs hold. A packed layout's name says
# which one it is, and a new one gets a new name and value. "packed" is the first one's old name.
LAYOUTS = {
    "linear": Layout.LINEAR,
    "swizzled": Layout.SWIZZLED,
    "packed": Layout.PACKED,
    "packed-sm90-v1": Layout.PACKED,
}


class CTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("scales", c_void_p),
        ("global_scale", c_void_p),
        ("rows", c_int64),
        ("cols", c_int64),
        ("layout", c_int32),
        ("rht", c_int32),
    )


class CCall(Structure):
    _fields_ = (
        ("device", c_int32),
        ("stream", c_void_p),
        ("variant", c_char_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


class CVerdict(Structure):
    _fields_ = (("variant", c_char_p), ("reason", c_char_p))


def packer(kind: type[Structure]) -> Callable[..., bytes]:
    """Makes `bytes(kind(...))` far faster. It takes pointers as ints, and structs as bytes."""
    fields: list[Any] = [field[1] for field in kind._fields_]
    codes = (
        f"0P{sizeof(field)}s" if issubclass(field, Structure) else field._type_.replace("z", "P")
        for field in fields
    )
    return struct.Struct("".join(codes) + "0P").pack  # 0P aligns, as each struct has a pointer


table = function("nvfp4_table", c_int32, POINTER(c_char_p))
driver_loads = function("nvfp4_driver_loads", c_int32, c_char_p, c_char_p, POINTER(c_int32))
which = function(
    "nvfp4_which",
    *(POINTER(CCall), c_char_p, c_void_p, c_int32, POINTER(POINTER(CVerdict)), POINTER(c_int32)),
)
scales_bytes = function("nvfp4_scales_bytes", c_int64, c_int64, c_int32, POINTER(c_size_t))
