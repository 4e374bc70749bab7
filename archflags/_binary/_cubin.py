"""The kernels of a cubin: an ELF file with a section of code for each kernel or function."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from . import _sass
from ._stubs import Does, Function, with_callees

MAGIC = b"\x7fELF\2\1"  # 64 bits, little endian

_HEADER = struct.Struct("<40xQ12xH")  # section table, count
_SECTION = struct.Struct("<4xI16xQQI20x")
_SYMBOL = struct.Struct("<IBBH16x")  # name, type and binding, other, section
_SYMTAB, _SYMTAB_SHNDX, _CALL_GRAPH = 2, 18, 0x70000001
_FUNCTION, _KERNEL = 2, 0x10
_XINDEX = 0xFFFF
# The call graph is a run of pairs, in parts that each start with (0, one of these).
_DIRECT_CALLS, _INDIRECT_CALLS = -1, -3


class _Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int


def read_cubin(data: bytes, arch: int) -> dict[str, Does | None]:
    """What each kernel does; None if that cannot be read. A damaged cubin raises ValueError."""
    try:
        return _Cubin(data).kernels(arch)
    except (struct.error, IndexError, OverflowError) as error:
        raise ValueError("a table is cut off") from error


class _Cubin:
    def __init__(self, data: bytes) -> None:
        self._data = data
        # Parts that overlap would be read again and again. Names are read at most twice.
        self._allowance = 3 * len(data)
        table, count = _HEADER.unpack_from(data)
        count = count or _Section(*_SECTION.unpack_from(data, table)).size
        rows = self._read(table, count * _SECTION.size)
        self._sections = list(map(_Section._make, _SECTION.iter_unpack(rows)))
        self._by_kind = {section.kind: section for section in reversed(self._sections)}
        self._symbols = list(_SYMBOL.iter_unpack(self._contents(_SYMTAB)))
        self._large_indexes = self._contents(_SYMTAB_SHNDX)

    def kernels(self, arch: int) -> dict[str, Does | None]:
        functions = [i for i, symbol in enumerate(self._symbols) if symbol[1] & 0xF == _FUNCTION]
        # A function is known by its section, or by its name if it is defined elsewhere.
        keys = {index: self._section_of(index) or self._name(index) for index in functions}
        defined = {key: self._sections[key] for key in keys.values() if isinstance(key, int)}
        does = {}
        if arch in _sass.READABLE:
            calls = self._calls(keys)
            code = {}
            for key, section in defined.items():
                text = self._read(section.offset, section.size)
                code[key] = Function(_sass.what_it_does(text, arch, key in calls), calls[key])
            does = with_callees(code)
        return {
            self._name(index): does.get(key) if defined[key].size else None
            for index, key in keys.items()
            if isinstance(key, int) and self._symbols[index][2] & _KERNEL
        }

    def _calls(self, keys: dict[int, int | str]) -> defaultdict[Hashable, set[Hashable]]:
        calls: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        part = 0
        for caller, callee in struct.iter_unpack("<ii", self._contents(_CALL_GRAPH)):
            if not caller:
                part = callee
            elif part in (_DIRECT_CALLS, _INDIRECT_CALLS):
                calls[keys.get(caller)].add(keys.get(callee) if part == _DIRECT_CALLS else None)
        return calls

    def _section_of(self, symbol: int) -> int:
        index: int = self._symbols[symbol][3]
        if index == _XINDEX:
            (index,) = struct.unpack_from("<I", self._large_indexes, 4 * symbol)
        return index

    def _name(self, symbol: int) -> str:
        start = self._sections[self._by_kind[_SYMTAB].link].offset + self._symbols[symbol][0]
        return self._read(start, self._data.find(0, start) - start).decode(errors="replace")

    def _contents(self, kind: int) -> bytes:
        section = self._by_kind.get(kind)
        return self._read(section.offset, section.size) if section else b""

    def _read(self, offset: int, size: int) -> bytes:
        self._allowance -= size
        if size < 0 or offset + size > len(self._data) or self._allowance < 0:
            raise ValueError("its sections overlap, or run past its end")
        return self._data[offset : offset + size]
