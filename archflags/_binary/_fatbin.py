"""The fat binary format: one container for each translation unit, one entry for each image.

NVIDIA does not document it; docs/binary-format.md gives the layout. Payloads may be compressed
but headers never are, so only a `CodeReader` unpacks anything.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ._region import BinaryError, Region

MAGIC = struct.pack("<I", 0xBA55ED50)
MAX_IMAGES_PER_UNIT = 65_536
ZSTD, LZ4 = "zstd", "LZ4"

_CONTAINER = struct.Struct("<4sHHQ")  # magic, version, header size, body size
_ENTRY = struct.Struct("<H2xIQIIHHIIIQ8xQ")
_PAIR = struct.Struct("<II")

_PTX = 1
_PREFIXES = {_PTX: "compute", 2: "sm", 8: "lto", 0x80: "tile"}
_CONCATENATED = 0x100
_ARCH_SPECIFIC = 1 << 20
_FAMILY_SPECIFIC = 1 << 21
_LZ4, _ZSTD = 0x2000, 0x8000
_LARGEST_EMPTY_CUBIN = 4096


class Kernel(NamedTuple):
    name: str  # mangled
    stub: str  # why it cannot do its work, such as "it only exits"; "" if it can
    uses: frozenset[str]  # those of wgmma, tcgen05 and nvfp4_mma_sync whose MMA it has


class Code(NamedTuple):
    kernels: tuple[Kernel, ...]
    unchecked: str  # why stubs were not looked for, and `kernels` may be empty; "" if they were


class Entry(NamedTuple):
    name: str  # "sm_120f", "compute_90", "lto_90"; "kind64_90" for a kind that we do not know
    size: int  # bytes of the file that its payload takes
    packing: str = ""  # ZSTD or LZ4
    isa: tuple[int, int] | None = None  # the version of PTX
    empty: bool = False  # a cubin that is seen to have no code
    code: Code | None = None  # only if a CodeReader read it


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


class Host(NamedTuple):
    """What a file asks of the computer, besides a GPU."""

    machine: str = ""  # "x86_64" or "aarch64"
    cudart: int | None = None  # the major release of the libcudart.so that it is linked to


class Unit(NamedTuple):
    """The images of one translation unit. The driver picks one of them, or fails."""

    entries: tuple[Entry, ...]
    file: str
    # Input of a finished device link (-rdc). The driver turns to it only to link again by JIT.
    leftover: bool = False
    host: Host = Host()
    archive: str = ""  # the static archive that holds `file`


class _Header(NamedTuple):
    kind: int
    header_size: int  # in a member of a concatenated entry, the payload's offset instead
    payload_size: int
    packed_size: int
    extension: int
    minor: int
    major: int
    arch: int
    source_name: int
    source_name_size: int
    flags: int
    unpacked_size: int

    @property
    def image(self) -> str:
        suffix = "f" if self.flags & _FAMILY_SPECIFIC else ""
        suffix = "a" if self.flags & _ARCH_SPECIFIC else suffix
        prefix = _PREFIXES.get(self.kind) or f"kind{self.kind}"
        return f"{prefix}_{self.arch}{suffix}"

    @property
    def packing(self) -> str:
        return ZSTD if self.flags & _ZSTD else LZ4 if self.flags & _LZ4 else ""

    def entry(self, size: int, packing: str, empty: bool = False) -> Entry:
        isa = (self.major, self.minor) if self.kind == _PTX else None
        return Entry(self.image, size, packing, isa, empty)

    def payload(self, entry: Region) -> Payload:
        stored = entry.part(self.header_size, self.payload_size, "an image")
        if not self.packing:
            return Payload(stored, "", stored.size)
        packed = stored.part(0, self.packed_size, "a packed image")
        return Payload(packed, self.packing, self.unpacked_size)


def fatbin_units(
    section: Region, leftover: bool, host: Host, reader: Reader | None
) -> Iterator[Unit]:
    offset = 0
    while (offset := _skip_padding(section, offset)) < section.size:
        magic, _, header_size, body_size = section.unpack(_CONTAINER, offset, "a fat binary")
        if magic != MAGIC or header_size < _CONTAINER.size:
            raise section.damaged(f"no fat binary starts at byte {section.start + offset:,}")
        body = section.part(offset + header_size, body_size, "a fat binary")
        if entries := _entries(body, leftover, reader):
            yield Unit(entries, section.name, leftover, host)
        offset += header_size + body_size


def _skip_padding(section: Region, offset: int) -> int:
    while chunk := section.peek(offset, 512):
        rest = chunk.lstrip(b"\0")
        offset += len(chunk) - len(rest)
        if rest:
            break
    return offset


def _entries(body: Region, leftover: bool, reader: Reader | None) -> tuple[Entry, ...]:
    entries: list[Entry] = []
    stored: list[Stored] = []
    offset = 0
    while offset < body.size:
        header = _Header(*body.unpack(_ENTRY, offset, "an image header"))
        if header.header_size < _ENTRY.size:
            raise body.damaged(f"an image header claims a size of {header.header_size} bytes")
        entry = body.part(offset, header.header_size + header.payload_size, "an image")
        if header.kind == _CONCATENATED:
            members = _members(entry.part(0, header.header_size, "an image header"), header)
            # Members record unpacked sizes. Each is charged its share of the stream.
            unpacked = sum(member.payload_size for member in members) or 1
            for member in members:
                share = header.payload_size * member.payload_size // unpacked
                entries.append(member.entry(share, header.packing))
                if reader:
                    span = slice(member.header_size, member.header_size + member.payload_size)
                    stored.append(Stored(member.image, member.arch, header.payload(entry), span))
        else:
            entries.append(
                header.entry(header.payload_size, header.packing, _is_empty(header, entry))
            )
            if reader:
                stored.append(Stored(header.image, header.arch, header.payload(entry), slice(None)))
        _check_count(body, len(entries))
        offset += entry.size
    if reader:
        codes = reader.read(stored, leftover)
        entries = [each._replace(code=code) for each, code in zip(entries, codes, strict=True)]
    return tuple(entries)


def _is_empty(header: _Header, entry: Region) -> bool:
    if header.packing or header.payload_size > _LARGEST_EMPTY_CUBIN:
        return False
    data = entry.peek(header.header_size, header.payload_size)
    return data.startswith(b"\x7fELF") and b".text." not in data


def _members(region: Region, outer: _Header) -> list[_Header]:
    """The images of an `nvcc --concat` entry, which are compressed as one stream."""
    what = "a concatenated image header"
    count, _ = region.unpack(_PAIR, outer.extension, what)
    _check_count(region, count)
    members = []
    offset = outer.extension + _PAIR.size
    for _ in range(count):
        member = _Header(*region.unpack(_ENTRY, offset, what))
        members.append(member)
        # A member does not record its header's size: it ends with its last zero-terminated field.
        end = _ENTRY.size
        if member.source_name:
            end = max(end, member.source_name + member.source_name_size + 1)
        if member.extension:
            options, options_size = region.unpack(_PAIR, offset + member.extension, what)
            end = max(end, options + options_size + 1)
        offset += (end + 7) // 8 * 8
    return members


def _check_count(region: Region, count: int) -> None:
    if count > MAX_IMAGES_PER_UNIT:
        raise BinaryError(
            f"{region.name} has a translation unit with more than {MAX_IMAGES_PER_UNIT:,} images, "
            "which is the limit. It is probably corrupt: download or build it again."
        )
