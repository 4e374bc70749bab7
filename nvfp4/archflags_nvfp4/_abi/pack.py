"""pack.h"""

from __future__ import annotations

from ctypes import POINTER, c_size_t, c_void_p

from .base import CCall, CTensor
from .library import function

packed_bytes = function("nvfp4_packed_bytes", POINTER(CCall), POINTER(CTensor), POINTER(c_size_t))
pack = function("nvfp4_pack", POINTER(CCall), POINTER(CTensor), c_void_p)
unpack = function("nvfp4_unpack", POINTER(CCall), c_void_p, POINTER(CTensor))
