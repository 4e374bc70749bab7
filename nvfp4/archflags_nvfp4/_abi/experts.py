"""experts.h"""

from __future__ import annotations

import enum
from ctypes import Structure, c_int32, c_int64, c_void_p

from .base import CTensor
from .matmul import Op

EXPERT_ROWS = 128


class Activation(enum.IntEnum):
    SILU = 0
    GELU = 1
    GELU_TANH = 2
    RELU2 = 3


class CExpertsArgs(Structure):
    _fields_ = (
        ("x", c_void_p),
        ("topk_ids", c_void_p),
        ("topk_weights", c_void_p),
        ("out", c_void_p),
        ("tokens", c_int64),
        ("gate_up", CTensor),
        ("down", CTensor),
        ("input_scales", c_void_p),
        ("experts", c_int32),
        ("top", c_int32),
        ("gated", c_int32),
        ("activation", c_int32),
        ("quantize_input", c_int32),
        ("dtype", c_int32),
        ("weights_dtype", c_int32),
        ("id_bytes", c_int32),
        ("input_scales_divide", c_int32),
    )


experts = Op("experts", CExpertsArgs)
