"""Walks a file, folder or installed package down to its translation units."""

from __future__ import annotations

import enum
import os
import stat
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from . import _archives, _fatbin, _sections
from ._fatbin import Host, Unit
from ._region import BinaryError, Region

if TYPE_CHECKING:
    from ._contents import Reader

MAX_NESTING = 4
# Most of an installed package, and not worth opening.
_SOURCES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh")


class _Format(enum.Enum):
    ELF = enum.auto()
    PE = enum.auto()
    COFF = enum.auto()
    FATBIN = enum.auto()
    AR = enum.auto()
    ZIP = enum.auto()


_MAGICS = {
    _sections.ELF_MAGIC: _Format.ELF,
    _sections.PE_MAGIC: _Format.PE,
    _fatbin.MAGIC: _Format.FATBIN,
    _archives.AR_MAGIC: _Format.AR,
    _archives.ZIP_MAGIC: _Format.ZIP,
}
_SECTION_READERS = {
    _Format.ELF: _sections.elf_sections,
    _Format.PE: _sections.pe_sections,
    _Format.COFF: _sections.coff_sections,
}
# Data files start like these formats too (a checkpoint is a zip), so the name must agree.
_EXTENSIONS = {
    _Format.PE: (".dll", ".pyd", ".exe"),
    _Format.COFF: (".obj", ".o"),
    _Format.ZIP: (".whl", ".zip"),
}


def read_units(path: str | os.PathLike[str], reader: Reader | None = None) -> Iterator[Unit]:
    """The translation units of a binary, archive, wheel or folder, in file order.

    A binary with no GPU code has none. Anything that cannot be read raises BinaryError.
    """
    path = os.fspath(path)
    if os.path.isdir(path):
        return _collection_units(_files_under(path), reader)
    return _file_units(path, reader, named_by_user=True)


def read_package_units(name: str, reader: Reader | None = None) -> Iterator[Unit] | None:
    """The units of an installed distribution or top-level package; None if there is neither."""
    from importlib import machinery, metadata  # slow to import

    if not name.replace("-", "").replace("_", "").replace(".", "").isalnum():
        return None
    try:
        recorded = [str(file.locate()) for file in metadata.distribution(name).files or ()]
    except metadata.PackageNotFoundError:
        recorded = []
    files = [file for file in recorded if file.endswith(_SOURCES) or os.path.exists(file)]
    # PathFinder only lists folders. importlib.util.find_spec would import parent packages and
    # ask editable installs, some of which answer by rebuilding.
    spec = None if "." in name else machinery.PathFinder.find_spec(name.replace("-", "_"))
    if spec and spec.origin:
        for folder in spec.submodule_search_locations or ():
            files += _files_under(folder)
        files.append(spec.origin)
    elif spec and not files:  # a namespace package, such as "nvidia"
        for folder in spec.submodule_search_locations or ():
            files += _files_under(folder)
    binaries = (file for file in files if not file.endswith(_SOURCES))
    return _collection_units(binaries, reader) if files or spec else None


def _unreadable(path: str, error: OSError) -> BinaryError:
    return BinaryError(f"cannot read {path}: {error.strerror or error}")


def _files_under(folder: str) -> Iterator[str]:
    pending = [folder]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                # Links last, so that a library is reported under its own name.
                children = sorted(listing, key=lambda child: (child.is_symlink(), child.name))
        except OSError as error:
            raise _unreadable(folder, error) from error
        yield from (child.path for child in children if os.path.isfile(child.path))
        pending += [child.path for child in children[::-1] if child.is_dir(follow_symlinks=False)]


def _collection_units(paths: Iterable[str], reader: Reader | None) -> Iterator[Unit]:
    seen = set()  # libfoo.so and libfoo.so.1 are one library
    for path in paths:
        if (real := os.path.realpath(path)) not in seen and os.path.isfile(real):
            seen.add(real)
            yield from _file_units(path, reader, named_by_user=False)


def _file_units(path: str, reader: Reader | None, named_by_user: bool) -> Iterator[Unit]:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise BinaryError(f"{path} is a pipe or a device. Save it to a file first.")
        with open(path, "rb") as file:
            region = Region(file, 0, status.st_size, path)
            if named_by_user:
                yield from binary_units(region, reader)
            elif found := _member_format(path, region.peek(0, _archives.HEAD_SIZE)):
                yield from _units(region, found, 0, _archives.Unpacker(), reader)
    except OSError as error:
        raise _unreadable(path, error) from error


def binary_units(file: Region, reader: Reader | None = None) -> Iterator[Unit]:
    """The units of an open file that must be of a known format."""
    head = file.peek(0, _archives.HEAD_SIZE)
    if _sections.is_cubin(head):
        raise BinaryError(
            f"{file.name} is a loose cubin, whose header does not record an f suffix. "
            "Inspect the object or library that embeds it, or a build of it with nvcc -fatbin."
        )
    if found := _format(head):
        return _units(file, found, 0, _archives.Unpacker(), reader)
    if not head:
        raise file.damaged("it is empty")
    if head.startswith(b"!<thin>\n"):
        raise BinaryError(f"{file.name} is a thin archive. Inspect the objects that it names.")
    raise BinaryError(
        f"{file.name} is not an ELF or Windows binary, static archive, fat binary or wheel. "
        "Give one of those, or unpack it and give the folder."
    )


def _format(head: bytes) -> _Format | None:
    for magic, found in _MAGICS.items():
        if head.startswith(magic):
            return found
    return _Format.COFF if _sections.is_coff(head) else None


def _member_format(name: str, head: bytes) -> _Format | None:
    """The format of a file met in a folder or wheel, or None if it is to be passed over."""
    found = _format(head)
    if found in _EXTENSIONS and not name.lower().endswith(_EXTENSIONS[found]):
        return None
    return found


def _units(
    file: Region,
    found: _Format,
    nesting: int,
    unpacker: _archives.Unpacker,
    reader: Reader | None,
) -> Iterator[Unit]:
    if found is _Format.FATBIN:
        yield from _fatbin.fatbin_units(file, False, Host(), reader)
    elif found in _SECTION_READERS:
        covered = 0
        for section, leftover, host in _SECTION_READERS[found](file):
            covered += section.size
            if covered > file.size:  # reading the same bytes again and again is quadratic
                raise file.damaged("its sections overlap")
            yield from _fatbin.fatbin_units(section, leftover, host, reader)
    elif nesting == MAX_NESTING:
        raise BinaryError(
            f"{file.name}: archives are nested more than {MAX_NESTING} deep, which is the limit. "
            "Unpack the outer ones and inspect the folder."
        )
    elif found is _Format.AR:
        for member in _archives.ar_members(file):
            inner = _format(member.peek(0, _archives.HEAD_SIZE))
            if inner and inner is not _Format.ZIP:  # zipfile needs a file to itself
                for unit in _units(member, inner, nesting + 1, unpacker, reader):
                    yield unit._replace(archive=file.name)
    else:
        for member in unpacker.members(file, wanted=_member_format):
            if inner := _format(member.peek(0, _archives.HEAD_SIZE)):
                yield from _units(member, inner, nesting + 1, unpacker, reader)
