"""The symbols of a 64-bit little-endian ELF file, what refers to them, and renaming them."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from .._rules.errors import ArchError

MAGIC = b"\x7fELF\2\1"

_HEADER = struct.Struct("<16xH22xQ12xHH")  # type, section table, its length, section of names
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_DYNAMIC = struct.Struct("<qQ")

_ET_REL = 1
_SYMTAB, _RELA, _DYNAMIC_TABLE, _DYNSYM, _GROUP, _SYMTAB_SHNDX = 2, 4, 6, 11, 17, 18
_WRITE, _ALLOC, _EXECUTE = 1, 2, 4
_LOCAL, _GLOBAL, _WEAK = 0, 1, 2
_FIRST_RESERVED, _XINDEX = 0xFF00, 0xFFFF
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29


class Section(NamedTuple):
    name_offset: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & _EXECUTE)


class Symbol(NamedTuple):
    name: str
    section: int  # 0 if it lies in none
    binding: int
    undefined: bool

    @property
    def is_local(self) -> bool:
        return self.binding == _LOCAL

    @property
    def is_strong(self) -> bool:
        return self.binding == _GLOBAL


class Group(NamedTuple):
    """Sections of which the linker keeps one copy for each name of their `signature` symbol."""

    signature: int
    sections: list[int]


class Elf:
    """An object with its own symbols, or a linked file with its dynamic ones."""

    def __init__(self, data: bytes, name: object) -> None:
        try:
            self._read(data)
        except (struct.error, IndexError, TypeError, ValueError):
            raise ArchError(f"{name} is truncated or corrupt; build it again") from None

    def _read(self, data: bytes) -> None:
        self._data = data
        kind, self._table, count, self._names = _HEADER.unpack_from(data)
        first = Section(*_SECTION.unpack_from(data, self._table))  # holds values past 16 bits
        self._names = first.link if self._names == _XINDEX else self._names
        rows = data[self._table : self._table + (count or first.size) * _SECTION.size]
        self.sections = list(map(Section._make, _SECTION.iter_unpack(rows)))
        self.is_object = kind == _ET_REL
        self._symbol_table = self._find(_SYMTAB if self.is_object else _DYNSYM)
        self.symbols = list(self._read_symbols())

    def has_lto(self) -> bool:
        """With link-time optimisation of host code, the linker reads another table of symbols."""
        return b".gnu.lto_" in self._contents(self._names)

    def groups(self) -> list[Group]:
        return [
            Group(section.info, self._words(index)[1:].tolist())
            for index, section in enumerate(self.sections)
            if section.kind == _GROUP
        ]

    def references(self) -> Iterator[tuple[int, set[int]]]:
        """Each section that is loaded into memory, with the symbols that it refers to."""
        for index, section in enumerate(self.sections):
            if section.kind == _RELA and self.sections[section.info].flags & _ALLOC:
                yield section.info, set(self._words(index)[3::6])

    def is_mutable(self, index: int) -> bool:
        """Constants that hold addresses, such as vtables, are writable for the loader alone."""
        section = self.sections[index]
        return bool(section.flags & _WRITE) and not self._string(
            self._names, section.name_offset
        ).startswith(".data.rel.ro")

    def needed(self) -> tuple[list[str], list[str]]:
        """The names of the shared libraries that it loads, and the folders that it looks in."""
        table = self._find(_DYNAMIC_TABLE)
        entries = list(_DYNAMIC.iter_unpack(self._contents(table)))

        def texts(*tags: int) -> list[str]:
            return [self._string(self.sections[table].link, at) for t, at in entries if t in tags]

        return texts(_NEEDED), [part for t in texts(_RPATH, _RUNPATH) for part in t.split(":")]

    def renamed(self, names: Mapping[int, str], aliased: Collection[int]) -> bytes:
        """The object with new names for some symbols. Those in `aliased` also keep the old one.

        References name a symbol by its index, so they follow it. The old name is a new weak symbol,
        and the tables that grow move to the end of the file.
        """
        strings_at, extended_at = self.sections[self._symbol_table].link, self._find(_SYMTAB_SHNDX)
        tables = {
            at: bytearray(self._contents(at))
            for at in (self._symbol_table, strings_at, extended_at)
        }
        symbols, strings, extended = (
            tables[at] for at in (self._symbol_table, strings_at, extended_at)
        )
        for index, name in sorted(names.items()):
            old_name, info, *rest = _SYMBOL.unpack_from(symbols, index * _SYMBOL.size)
            _SYMBOL.pack_into(symbols, index * _SYMBOL.size, len(strings), info, *rest)
            strings += name.encode("latin-1") + b"\0"
            if index in aliased:
                symbols += _SYMBOL.pack(old_name, _WEAK << 4 | info & 15, *rest)
                extended += extended[4 * index : 4 * index + 4]
        data = bytearray(self._data)
        for at, table in tables.items():
            if at:
                data += bytes(-len(data) % 8)
                moved = self.sections[at]._replace(offset=len(data), size=len(table))
                _SECTION.pack_into(data, self._table + at * _SECTION.size, *moved)
                data += table
        return bytes(data)

    def _read_symbols(self) -> Iterator[Symbol]:
        strings = self._contents(self.sections[self._symbol_table].link).decode("latin-1")
        extended = self._words(self._find(_SYMTAB_SHNDX))
        rows = _SYMBOL.iter_unpack(self._contents(self._symbol_table))
        for index, (name, info, _, number, _, _) in enumerate(rows):
            section = extended[index] if number == _XINDEX else number * (number < _FIRST_RESERVED)
            yield Symbol(strings[name : strings.index("\0", name)], section, info >> 4, not number)

    def _find(self, kind: int) -> int:
        return next((at for at, section in enumerate(self.sections) if section.kind == kind), 0)

    def _contents(self, index: int) -> bytes:
        section = self.sections[index]
        return self._data[section.offset : section.offset + section.size] if index else b""

    def _words(self, index: int) -> memoryview:
        return memoryview(self._contents(index)).cast("I")

    def _string(self, table: int, offset: int) -> str:
        start = self.sections[table].offset + offset
        return self._data[start : self._data.index(b"\0", start)].decode(errors="surrogateescape")
