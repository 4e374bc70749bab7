"""matmul.h"""

from __future__ import annotations

from ctypes import POINTER, Structure, c_int32, c_int64, c_size_t, c_void_p

from .base import CCall, CTensor
from .library import function

MAX_GROUPS = 1024


class CGemmArgs(Structure):
    _fields_ = (
        ("a", CTensor),
        ("b", CTensor),
        ("bias", c_void_p),
        ("out", c_void_p),
        ("dtype", c_int32),
        ("splits", c_int32),
    )


class CLinearArgs(Structure):
    _fields_ = (
        ("x", c_void_p),
        ("m", c_int64),
        ("w", CTensor),
        ("bias", c_void_p),
        ("out", c_void_p),
        ("dtype", c_int32),
        ("splits", c_int32),
    )


class CGroupedGemmArgs(Structure):
    _fields_ = (
        ("a", POINTER(CTensor)),
        ("b", POINTER(CTensor)),
        ("out", POINTER(c_void_p)),
        ("groups", c_int32),
        ("dtype", c_int32),
    )


class CGroupedLinearArgs(Structure):
    _fields_ = (
        ("x", c_void_p),
        ("m", c_int64),
        ("w", POINTER(CTensor)),
        ("group_sizes", c_void_p),
        ("bias", c_void_p),
        ("out", c_void_p),
        ("groups", c_int32),
        ("dtype", c_int32),
    )


class Op:
    """The C functions of one op."""

    def __init__(self, name: str, args: type[Structure]) -> None:
        self.name, self.args = name, args
        shared = POINTER(CCall), POINTER(args)
        self.workspace = function(f"nvfp4_{name}_workspace", *shared, POINTER(c_size_t))
        self.run = function(f"nvfp4_{name}", *shared)


gemm = Op("gemm", CGemmArgs)
linear = Op("linear", CLinearArgs)
linear_fp8 = Op("linear_fp8", CLinearArgs)
grouped_gemm = Op("grouped_gemm", CGroupedGemmArgs)
grouped_linear = Op("grouped_linear", CGroupedLinearArgs)
