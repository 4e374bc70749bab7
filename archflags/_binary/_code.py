"""Reads what is inside the images of a translation unit: its kernels, and which are stubs."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from . import _cubin, _payload, _ptx, _sass
from ._archives import MAX_UNPACKED
from ._contents import Code, Kernel, Payload, Stored
from ._region import BinaryError
from ._stubs import ABORT, FEATURES, MMA, Does, why_stub

MAX_IMAGE = 512 << 20
# Kernels that are empty on purpose: they exist so that a program can ask which image loaded.
_MARKERS = r"archflags_probe|cub.{0,200}11EmptyKernel"


class _Read(NamedTuple):
    kernels: dict[str, Does | None]
    unchecked: str = ""


class CodeReader:
    """Give one to `read_units`, and each entry of machine code or PTX gets its `code`."""

    def __init__(self, ptx: bool = True) -> None:
        self._ptx = ptx
        self._unpacked = 0
        self._last: tuple[Payload | None, bytes] = (None, b"")

    def wanted(self, names: Sequence[str], leftover: bool) -> Container[str]:
        """The images to read, of a unit that has these."""
        kinds = ("sm_", "compute_") if self._ptx else "sm_"
        return {name for name in names if name.startswith(kinds)}

    def read(self, images: Sequence[Stored], leftover: bool) -> list[Code | None]:
        wanted = self.wanted([image.name for image in images], leftover)
        results = [self._read(image) if image.name in wanted else None for image in images]
        self._last = (None, b"")
        with_mma = {
            name
            for result in filter(None, results)
            for name, does in result.kernels.items()
            if does and does & MMA and not does & ABORT
        }
        return [result and _judged(result, with_mma) for result in results]

    def _read(self, image: Stored) -> _Read:
        payload = image.payload
        if not _payload.can_unpack(payload.packing):
            return _Read(
                {},
                f"it is packed with {payload.packing}, and no unpacker is at hand; install "
                f"archflags[inspect], or the system's lib{payload.packing.lower()}",
            )
        if payload != self._last[0]:  # the images of `nvcc --concat` share one
            self._last = (None, b"")
            self._charge(payload)
            self._last = (payload, _payload.unpack(payload))
        data = self._last[1][image.span]
        if len(data) < len(self._last[1]):
            self._charge(payload._replace(size=len(data)))
        if image.name.startswith("compute_"):
            readable = b".version" in data
            return _Read(_ptx.read_ptx(data)) if readable else _Read({}, "it is not plain PTX")
        if not data.startswith(_cubin.MAGIC):
            return _Read({}, "it is not a plain cubin")
        try:
            kernels = _cubin.read_cubin(data, image.arch)
        except ValueError as error:
            raise payload.stored.damaged(f"an {image.name} image is invalid ({error})") from error
        if image.arch not in _sass.READABLE:
            return _Read(kernels, "archflags reads machine code only for GPUs from 7.0 to 12.x")
        missing = None in kernels.values()
        return _Read(kernels, "the driver generates its machine code" if missing else "")

    def _charge(self, payload: Payload) -> None:
        self._unpacked += payload.size
        for size, limit, what in (
            (max(payload.size, payload.stored.size), MAX_IMAGE, "an image of"),
            (self._unpacked, MAX_UNPACKED, "the GPU code up to"),
        ):
            if size > limit:
                raise BinaryError(
                    f"{what} {payload.stored.name} unpacks to more than {limit / 2**30:g} GiB, "
                    "which is the limit for reading kernels. Its images can still be listed."
                )


def is_marker(name: str) -> bool:
    return re.search(_MARKERS, name) is not None


def _judged(result: _Read, with_mma: Container[str]) -> Code:
    kernels = []
    for name, does in result.kernels.items():
        reason = "" if does is None else why_stub(does, name in with_mma)
        uses = frozenset(feature for flag, feature in FEATURES.items() if does and does & flag)
        kernels.append(Kernel(name, "" if reason and is_marker(name) else reason, uses))
    return Code(tuple(kernels), result.unchecked)
