"""The fat binary format: one container for each translation unit, one entry for each image.

NVIDIA does not document it; docs/binary-format.md gives the layout. Payloads may be compressed
but headers never are, so only a `CodeReader` unpacks anything.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ._region import BinaryError, Region

if TYPE_CHECKING:
    from ._contents import Code, Reader, Stored

MAGIC = struct.pack("<I", 0xBA55ED50)
MAX_IMAGES_PER_UNIT = 65_536
ZSTD, LZ4 = "zstd", "LZ4"

_CONTAINER = struct.Struct("<4sHHQ")  # magic, version, header size, body size
_ENTRY = struct.Struct("<H2xIQIIHHIIIQ8xQ")
_PAIR = struct.Struct("<II")

_PTX, _CUBIN = 1, 2
_PREFIXES = {_PTX: "compute", _CUBIN: "sm", 8: "lto", 0x80: "tile"}
_CONCATENATED = 0x100
_ARCH_SPECIFIC = 1 << 20
_FAMILY_SPECIFIC = 1 << 21
_LZ4, _ZSTD = 0x2000, 0x8000
_SMALLEST_CUBIN = 512


class Entry(NamedTuple):
    name: str  # "sm_120f", "compute_90", "lto_90"; "kind64_90" for a kind that we do not know
    size: int  # bytes of the file that its payload takes
    packing: str = ""  # ZSTD or LZ4
    isa: tuple[int, int] | None = None  # the version of PTX
    empty: bool = False  # a cubin that is too small to hold a kernel
    code: Code | None = None  # only if a CodeReader read it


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


@functools.lru_cache(maxsize=256)
def _name(kind: int, arch: int, flags: int) -> str:
    suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
    return f"{_PREFIXES.get(kind) or f'kind{kind}'}_{arch}{suffix}"


def _packing(header: _Header) -> str:
    return ZSTD if header.flags & _ZSTD else LZ4 if header.flags & _LZ4 else ""


def _entry(header: _Header, size: int, packing: str, unpacked: int) -> Entry:
    isa = (header.major, header.minor) if header.kind == _PTX else None
    # A cubin with the least of kernels takes 1,864 bytes for sm_50, 2,344 for 70 and 2,856 for 90.
    least = 2800 if header.arch >= 90 else 2300 if header.arch >= 70 else 1800
    empty = header.kind == _CUBIN and _SMALLEST_CUBIN <= unpacked < least
    return Entry(_name(header.kind, header.arch, header.flags), size, packing, isa, empty)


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
        header = _Header._make(body.unpack(_ENTRY, offset, "an image header"))
        if header.header_size < _ENTRY.size:
            raise body.damaged(f"an image header claims a size of {header.header_size} bytes")
        size, packing = header.payload_size, _packing(header)
        payload = body.part(offset + header.header_size, size, "an image")
        members = []
        if header.kind == _CONCATENATED:
            members = _members(body.part(offset, header.header_size, "an image header"), header)
            # Members record unpacked sizes. Each is charged its share of the stream.
            unpacked = sum(member.payload_size for member in members) or 1
            for each in members:
                share = size * each.payload_size // unpacked
                entries.append(_entry(each, share, packing, each.payload_size))
        else:
            entries.append(_entry(header, size, packing, header.unpacked_size if packing else size))
        if reader:
            stored += _stored(header, members, payload)
        _check_count(body, len(entries))
        offset += header.header_size + size
    if reader:
        codes = reader.read(stored, leftover)
        entries = [each._replace(code=code) for each, code in zip(entries, codes, strict=True)]
    return tuple(entries)


def _stored(header: _Header, members: list[_Header], region: Region) -> Iterator[Stored]:
    from ._contents import Payload, Stored

    payload = Payload(region, "", region.size)
    if packing := _packing(header):
        packed = region.part(0, header.packed_size, "a packed image")
        payload = Payload(packed, packing, header.unpacked_size)
    if header.kind != _CONCATENATED:
        yield Stored(
            _name(header.kind, header.arch, header.flags), header.arch, payload, slice(None)
        )
    for each in members:
        span = slice(each.header_size, each.header_size + each.payload_size)
        yield Stored(_name(each.kind, each.arch, each.flags), each.arch, payload, span)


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
