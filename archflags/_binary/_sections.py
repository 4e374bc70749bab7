"""Finds the sections that hold fat binaries in ELF, PE and COFF files."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ._fatbin import Host
from ._region import BinaryError, Region

ELF_MAGIC = b"\x7fELF"
PE_MAGIC = b"MZ"

_LOADED = b".nv_fatbin"
_RELOCATABLE = b"__nv_relfatbin"

_ET_REL = 1
_EM_CUDA = struct.pack("<H", 190)
_SHT_PROGBITS, _SHT_DYNAMIC = 1, 6
_DT_NEEDED = 1
_MAX_DYNAMIC = 1 << 14
_ELF_MACHINES = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64"}
_SHN_XINDEX = 0xFFFF
# By class: (type, table offset, entry size, count, names index), (name, type, offset, size, link).
_ELF_LAYOUTS = {
    b"\1": ("16xH14xI10xHHH", "II8xIII12x"),
    b"\2": ("16xH22xQ10xHHH", "II16xQQI20x"),
}
_ELF_BYTE_ORDERS = {b"\1": "<", b"\2": ">"}

_COFF_MACHINES = {b"\x64\x86": "x86_64", b"\x64\xaa": "aarch64", b"\x4c\x01": ""}
_COFF_HEADER = struct.Struct("<2xH4xIIH2x")  # sections, symbol table, symbols, optional header
_COFF_SECTION = struct.Struct("<8sI4xII16x")  # name, size in memory, size in file, offset
_BIGOBJ_HEADER = struct.Struct("<44xIII")  # sections, symbol table, symbols
_BIGOBJ_CLASS = bytes.fromhex("c7a1bad1eebaa94baf20faf66aa4dcb8")


class Section(NamedTuple):
    region: Region
    leftover: bool  # relocatable code in a file that is already linked
    host: Host


def is_cubin(head: bytes) -> bool:
    return head.startswith(ELF_MAGIC) and head[18:20] == _EM_CUDA


def elf_sections(file: Region) -> Iterator[Section]:
    layouts, order = _ELF_LAYOUTS.get(file.peek(4, 1)), _ELF_BYTE_ORDERS.get(file.peek(5, 1))
    if not layouts or not order:
        raise file.damaged("its ELF header is invalid")
    header, row = (struct.Struct(order + layout) for layout in layouts)
    file_type, table, stride, count, names_index = file.unpack(header, 0, "the ELF header")
    if not table:
        raise BinaryError(
            f"{file.name} has no section table, so its GPU code cannot be found. "
            "Inspect it as it was before it was packed or stripped."
        )
    if stride < row.size:
        raise file.damaged(f"its section headers claim a size of {stride} bytes")

    # Values past 16 bits are kept in section 0.
    *_, large_count, large_names_index = file.unpack(row, table, "the section table")
    count = count or large_count
    names_index = large_names_index if names_index == _SHN_XINDEX else names_index
    rows = file.part(table, count * stride, "the section table")
    _, _, offset, size, _ = rows.unpack(row, names_index * stride, "the section table")
    names = file.part(offset, size, "the table of section names")

    host = None
    for index in range(count):
        name_offset, kind, offset, size, _ = rows.unpack(row, index * stride, "a section header")
        name = _name_at(names, name_offset) if kind == _SHT_PROGBITS else b""
        if name in (_LOADED, _RELOCATABLE):
            region = file.part(offset, size, f"section {name.decode()}")
            if host is None:
                cudart = None if file_type == _ET_REL else _cudart(file, rows, row, stride)
                host = Host(_ELF_MACHINES.get(file.peek(18, 2), ""), cudart)
            yield Section(region, name == _RELOCATABLE and file_type != _ET_REL, host)


def _cudart(file: Region, rows: Region, row: struct.Struct, stride: int) -> int | None:
    """The major release of the libcudart that a 64-bit file is linked to."""
    headers = (rows.unpack(row, at, "a section header") for at in range(0, rows.size, stride))
    dynamic = next((header for header in headers if header[1] == _SHT_DYNAMIC), None)
    if dynamic is None:
        return None
    *_, offset, size, link = dynamic
    tags = file.peek(offset, min(size, _MAX_DYNAMIC))
    strings = rows.unpack(row, link * stride, "a section header")[2]
    for tag, value in struct.iter_unpack("<QQ", tags[: len(tags) // 16 * 16]):
        name = file.peek(strings + value, 16) if tag == _DT_NEEDED else b""
        if name.startswith(b"libcudart.so.") and name[13:15].isdigit():
            return int(name[13:15])
    return None


def pe_sections(file: Region) -> Iterator[Section]:
    (start,) = file.unpack(struct.Struct("<60xI"), 0, "the DOS header")
    if file.peek(start, 4) != b"PE\0\0":
        raise file.damaged("its PE header is missing")
    return _coff_sections(file, start + 4, linked=True)


def is_coff(head: bytes) -> bool:
    """COFF has no magic number: an object starts with its machine and has no optional header."""
    return _is_bigobj(head) or (head[:2] in _COFF_MACHINES and head[16:18] == b"\0\0")


def coff_sections(file: Region) -> Iterator[Section]:
    return _coff_sections(file, 0, linked=False)


def _is_bigobj(head: bytes) -> bool:
    return head.startswith(b"\0\0\xff\xff") and head[12:28] == _BIGOBJ_CLASS


def _coff_sections(file: Region, start: int, linked: bool) -> Iterator[Section]:
    if _is_bigobj(file.peek(0, 28)):
        count, symbols, symbol_count = file.unpack(_BIGOBJ_HEADER, 0, "the COFF header")
        table, strings = _BIGOBJ_HEADER.size, symbols + 20 * symbol_count
    else:
        count, symbols, symbol_count, optional = file.unpack(_COFF_HEADER, start, "the COFF header")
        table, strings = start + _COFF_HEADER.size + optional, symbols + 18 * symbol_count
    rows = file.part(table, count * _COFF_SECTION.size, "the section table")
    host = Host(_COFF_MACHINES.get(file.peek(start, 2), ""))

    for row in range(0, rows.size, _COFF_SECTION.size):
        name, memory_size, size, offset = rows.unpack(_COFF_SECTION, row, "a section header")
        if not offset:  # zero-filled data takes no room in the file
            continue
        # The table comes first here, so only this shows that the end of the file is missing.
        region = file.part(offset, size, "a section")
        if name.startswith(b"/") and (digits := name[1:].rstrip(b"\0")).isdigit():
            name = _name_at(file, strings + int(digits))
        if name[:8] in (_LOADED[:8], _RELOCATABLE[:8]):  # the linker cuts names to 8 bytes
            if linked and memory_size:
                region = region._replace(size=min(size, memory_size))
            yield Section(region, linked and name[:8] == _RELOCATABLE[:8], host)


def _name_at(table: Region, offset: int) -> bytes:
    """Enough of a zero-terminated name to tell whether it is one of ours."""
    return table.peek(offset, len(_RELOCATABLE) + 1).partition(b"\0")[0]
