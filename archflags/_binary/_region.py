"""A window on an open file. Every read is checked against it, because offsets come from input."""

from __future__ import annotations

import struct
from typing import IO, Any, NamedTuple

from .._rules.errors import ArchError


class BinaryError(ArchError):
    """A file that cannot be read: missing, of another kind, damaged, or past a limit."""


class Region(NamedTuple):
    file: IO[bytes]
    start: int
    size: int
    name: str  # for messages: "torch.whl/torch/lib/libc10.so" or "libfoo.a(bar.o)"

    def damaged(self, problem: str) -> BinaryError:
        return BinaryError(
            f"{self.name} is truncated or corrupt: {problem}. Download or build it again."
        )

    def part(self, offset: int, size: int, what: str) -> Region:
        if offset + size > self.size:
            missing = offset + size - self.size
            raise self.damaged(f"{what} runs {missing:,} bytes past the end of what holds it")
        return Region(self.file, self.start + offset, size, self.name)

    def peek(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes; fewer at the end of the region."""
        if offset >= self.size:
            return b""
        self.file.seek(self.start + offset)
        return self.file.read(min(size, self.size - offset))

    def unpack(self, layout: struct.Struct, offset: int, what: str) -> tuple[Any, ...]:
        data = self.peek(offset, layout.size)
        if len(data) < layout.size:
            raise self.damaged(f"{what} is cut off")
        return layout.unpack(data)
