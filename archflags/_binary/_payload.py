"""An image's bytes, unpacked by a Python package if there is one, or else by a system library."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable

from ._contents import Payload
from ._fatbin import ZSTD

# Takes the packed bytes and the size that they claim. Returns at most that many bytes, or raises.
_Unpack = Callable[[bytes, int], bytes]


def can_unpack(packing: str) -> bool:
    return not packing or _unpacker(packing) is not None


def unpack(payload: Payload) -> bytes:
    data = payload.stored.peek(0, payload.stored.size)
    if payload.packing and (unpacker := _unpacker(payload.packing)):
        try:
            data = unpacker(data, payload.size)
        except Exception as error:  # each package has errors of its own
            raise payload.stored.damaged(f"an image does not unpack ({error})") from error
    if len(data) != payload.size:
        raise payload.stored.damaged("an image does not have the size that its header gives")
    return data


@functools.cache
def _unpacker(packing: str) -> _Unpack | None:
    # CMake runs us without site-packages, and nearly every Linux has the two libraries.
    return _from_package(packing) or _from_library(packing)


def _from_package(packing: str) -> _Unpack | None:
    for name in ("compression.zstd", "backports.zstd") if packing == ZSTD else ("lz4.block",):
        with contextlib.suppress(ImportError):
            module = importlib.import_module(name)
            break
    else:
        return None
    if packing == ZSTD:
        return lambda data, size: module.ZstdDecompressor().decompress(data, size)
    return lambda data, size: module.decompress(data, size)


def _from_library(packing: str) -> _Unpack | None:
    try:
        import ctypes

        library = ctypes.CDLL(f"lib{packing.lower()}.so.1")
    except (ImportError, OSError):
        return None

    def call(data: bytes, size: int) -> bytes:
        out = ctypes.create_string_buffer(size)
        if packing == ZSTD:
            library.ZSTD_decompress.restype = ctypes.c_ssize_t
            sizes = ctypes.c_size_t(size), ctypes.c_size_t(len(data))
            written = library.ZSTD_decompress(out, sizes[0], data, sizes[1])
        else:
            written = library.LZ4_decompress_safe(data, out, len(data), size)
        if written < 0:
            raise ValueError(f"{packing} error {-written}")
        return ctypes.string_at(out, written)

    return call
