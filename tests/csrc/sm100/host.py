"""Build and call host.cpp, which shows the host what the sm100 variants hand to CUTLASS."""

import ast
import ctypes
import importlib.util
import os
from pathlib import Path

import pytest
import torch

from archflags_nvfp4._abi.base import LAYOUTS, CTensor
from tests.tools import ROOT, need_tool, run

TILES = ("small", "large", "grouped")


class Request(ctypes.Structure):
    _fields_ = (
        ("tile", ctypes.c_int32),
        ("groups", ctypes.c_int32),
        ("a", ctypes.POINTER(CTensor)),
        ("b", ctypes.POINTER(CTensor)),
        ("out", ctypes.POINTER(ctypes.c_void_p)),
        ("workspace", ctypes.c_void_p),
        ("splits", ctypes.c_int32),
        ("multiprocessors", ctypes.c_int32),
    )


def cutlass_root():
    if folder := os.environ.get("CUTLASS_DIR"):
        return Path(folder)
    spec = importlib.util.find_spec("cutlass_library")
    if spec is None:
        pytest.skip("CUTLASS is missing: pip install --no-deps nvidia-cutlass==4.2.0.0")
    return Path(spec.origin).parent / "source"


def build(folder):
    """Compile host.cpp with its assertions on."""
    cutlass, library = cutlass_root(), folder / "host.so"
    # nvcc passes a .cpp file straight to the host compiler, with the toolkit's headers and version.
    run(
        need_tool("nvcc"),
        *("-std=c++17", "-U__NVCC__", "-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL"),
        "-Xlinker=-Bsymbolic",  # call our recorder even where the driver is loaded
        "-Xcompiler=-fPIC,-fpermissive,-w,-fsanitize=signed-integer-overflow",
        *("-I", ROOT / "csrc", "-I", ROOT / "csrc/include", "-I", cutlass / "include"),
        *(Path(__file__).with_suffix(".cpp"), "-shared", "--no-device-link", "-o", library),
    )
    return library


def imagined(rows, cols, address=1 << 32, layout="swizzled"):
    """A tensor with no memory behind it, for checks that read only its shape."""
    return CTensor(
        address, address + (1 << 40), address + (2 << 40), rows, cols, LAYOUTS[layout], 0
    )


class Host:
    def __init__(self, path):
        self._library = ctypes.CDLL(str(path))
        self._library.rejects.restype = ctypes.c_char_p
        self._library.describe_launch.restype = ctypes.c_char_p
        self._library.can_implement.restype = ctypes.c_bool
        self._library.takes_large_tile.restype = ctypes.c_bool
        self._library.workspace_bytes.restype = ctypes.c_size_t
        self._library.scale_offsets.restype = ctypes.c_int64

    def call(self, tile, a, b, out, **options):
        return Call(self._library, tile, a, b, out, **options)

    def shapes(self, tile, *shapes, **options):
        """A call on imagined operands, with one (M, N, K) for each group."""
        a = [imagined(m, k, 1 << 44) for m, _, k in shapes]
        b = [imagined(n, k, 2 << 44) for _, n, k in shapes]
        return self.call(tile, a, b, [3 << 44] * len(shapes), **options)


class Call:
    """One problem, with a workspace that is full of rubbish and followed by a guard."""

    GUARD = 1024

    def __init__(self, library, tile, a, b, out, splits=0, sms=148):
        def array(kind, values):
            return (kind * len(values))(*values)

        self._library = library
        self.request = Request(
            TILES.index(tile),
            len(a),
            array(CTensor, a),
            array(CTensor, b),
            array(ctypes.c_void_p, out),
            None,
            splits,
            sms,
        )
        self._argument = ctypes.byref(self.request)
        size = library.workspace_bytes(self._argument)
        memory = torch.full((size + self.GUARD + 256,), 0x7F, dtype=torch.uint8)
        memory = memory[-memory.data_ptr() % 256 :]
        self.request.workspace = memory.data_ptr()
        self.workspace, self.guard = memory[:size], memory[size:]

    def rejects(self):
        reason = self._library.rejects(self._argument)
        return reason and reason.decode()

    def can_implement(self):
        return self._library.can_implement(self._argument)

    def takes_large_tile(self):
        return self._library.takes_large_tile(self._argument)

    def launch(self, driver=13000):
        return ast.literal_eval(self._library.describe_launch(self._argument, driver).decode())

    def scale_offsets(self, operand):
        """CUTLASS's offsets, ours, and the bytes that CUTLASS's layout spans."""
        tensor = getattr(self.request, operand)[0]
        offsets = torch.empty(2, tensor.rows, tensor.cols // 16, dtype=torch.int64)
        pointers = [ctypes.c_void_p(half.data_ptr()) for half in offsets]
        return *offsets, self._library.scale_offsets(self._argument, operand == "b", *pointers)
