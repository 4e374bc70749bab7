"""Where an image's bytes lie, and what a reader finds in them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ._region import Region


class Payload(NamedTuple):
    stored: Region
    packing: str
    size: int  # when unpacked


class Stored(NamedTuple):
    """Where an image's bytes are."""

    name: str
    arch: int
    payload: Payload
    span: slice  # of the unpacked payload


class Reader(Protocol):
    def read(self, images: Sequence[Stored], leftover: bool) -> list[Code | None]:
        """What is inside each image of one translation unit."""


class Kernel(NamedTuple):
    name: str  # mangled
    stub: str  # why it cannot do its work, such as "it only exits"; "" if it can
    uses: frozenset[str]  # those of wgmma, tcgen05 and nvfp4_mma_sync whose MMA it has


class Code(NamedTuple):
    kernels: tuple[Kernel, ...]
    unchecked: str  # why stubs were not looked for, and `kernels` may be empty; "" if they were
