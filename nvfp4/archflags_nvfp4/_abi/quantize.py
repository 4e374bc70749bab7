"""quantize.h"""

from __future__ import annotations

from ctypes import POINTER, Structure, c_float, c_int32, c_int64, c_void_p, sizeof

from .base import CCall, CTensor
from .library import function


class CMatrix(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("rows", c_int64),
        ("cols", c_int64),
        ("stride", c_int64),
        ("dtype", c_int32),
    )


class CQuantizeOptions(Structure):
    _fields_ = (("amax", c_void_p), ("seed", c_void_p), ("square_blocks", c_int32))


class CDequantizeOptions(Structure):
    _fields_ = (("transpose", c_int32), ("divide", c_int32))


def workspace_bytes(splits: int) -> int:
    """What measuring amax needs."""
    return 2 * sizeof(c_float) * splits


_INPUT = POINTER(CCall), POINTER(CMatrix)
_OUTPUTS = POINTER(CQuantizeOptions), POINTER(CTensor), POINTER(CTensor)
quantize = function("nvfp4_quantize", *_INPUT, *_OUTPUTS)
quantize_scaled = function("nvfp4_quantize_scaled", *_INPUT, c_void_p, c_int32, POINTER(CTensor))
quantize_searched = function("nvfp4_quantize_searched", *_INPUT, c_void_p, POINTER(CTensor))
split_quantize = function("nvfp4_split_quantize", *_INPUT, POINTER(c_int64), c_int32, *_OUTPUTS)
dequantize = function(
    "nvfp4_dequantize",
    *(POINTER(CCall), POINTER(CTensor), POINTER(CDequantizeOptions), c_void_p, c_int32),
)
