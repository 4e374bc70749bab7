"""The objects that go into a link, each with its GPU code and the declaration that it came from."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._binary import CodeReader, Unit
from .._binary._archives import AR_MAGIC, ar_members
from .._binary._fatbin import MAGIC as FATBIN_MAGIC
from .._binary._region import Region
from .._binary._walk import binary_units
from .._rules.facts import GPUS
from .._rules.target import Image
from .elf import MAGIC, Elf
from .isolate import is_relocatable
from .manifest import Expectation

_LATER_GPU = 999  # stands for all that only plain PTX will reach


class Finding(NamedTuple):
    text: str
    is_error: bool = True


class Input(NamedTuple):
    """An object of the binary itself, or of a library that it links."""

    name: str  # "a.cu.o" or "libcore.a(a.cu.o)", with its folder
    path: Path
    span: tuple[int, int]  # its start and size in that file
    units: list[Unit]
    relocatable: bool
    is_device_link: bool  # what nvcc -dlink wrote
    is_own: bool
    expected: Expectation | None

    def __str__(self) -> str:
        source = self.name.replace("\\", "/").rpartition("/")[2]
        if self.expected and self.expected.kind == "row":
            source = f"{source} of {self.expected.label}"
        return f"{source} ({spell(self.image_names)})" if self.units else source

    @property
    def image_names(self) -> list[str]:
        return [entry.name for unit in self.units for entry in unit.entries]

    def elf(self) -> Elf | None:
        with self._region() as region:
            data = region.peek(0, region.size)
        return Elf(data, self.name) if data.startswith(MAGIC) else None

    def read_code(self, reader: CodeReader) -> list[Unit]:
        with self._region() as region:
            return list(binary_units(region, reader))

    @contextlib.contextmanager
    def _region(self) -> Iterator[Region]:
        with self.path.open("rb") as file:
            yield Region(file, *self.span, self.name)


def read_inputs(
    expectations: Sequence[Expectation], objects: Iterable[Path], libraries: Iterable[Path]
) -> list[Input]:
    """In link order. A shared library is no input: its symbols and images stay its own."""
    own = dict.fromkeys(objects)
    inputs = []
    for path in dict.fromkeys([*own, *libraries]):
        with path.open("rb") as file:
            whole = Region(file, 0, path.stat().st_size, str(path))
            if not is_linked(path):
                regions = ar_members(whole) if is_archive(path) else [whole]
                inputs += [_input(each, path, path in own, expectations) for each in regions]
    return inputs


def _input(region: Region, path: Path, is_own: bool, expectations: Sequence[Expectation]) -> Input:
    data = region.peek(0, region.size)
    # Not every input is of a format that the reader knows: LLVM's bitcode, for one.
    units = list(binary_units(region)) if FATBIN_MAGIC in data else []
    marked = (each for each in expectations if each.mark.encode() in data)
    expected = next(marked, None) if units and is_own else None
    relocatable = is_relocatable(data)
    is_device_link = not relocatable and b"__cudaRegisterLinkedBinary" in data
    span = (region.start, region.size)
    return Input(region.name, path, span, units, relocatable, is_device_link, is_own, expected)


def is_archive(path: Path) -> bool:
    return _head(path).startswith(AR_MAGIC)


def is_linked(path: Path) -> bool:
    """Whether it is a program or a shared library."""
    head = _head(path)
    return head.startswith(b"MZ") or (head.startswith(MAGIC) and head[16:18] != b"\1\0")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(18)


def images_named(names: Iterable[str]) -> list[Image]:
    """Machine code and PTX. Other kinds of image load nowhere as they are."""
    return [Image.from_name(name) for name in names if name.startswith(("sm_", "compute_"))]


def gpus_served(images: Iterable[Image]) -> set[int]:
    images = list(images)
    gpus = {*GPUS, *(image.target.number for image in images), _LATER_GPU}
    return {gpu for gpu in gpus if any(image.runs_on(gpu) for image in images)}


def spell_gpus(gpus: Iterable[int]) -> str:
    words = ["later GPUs" if gpu == _LATER_GPU else f"{gpu / 10:.1f}" for gpu in sorted(gpus)]
    return ", ".join(words)


def spell(names: Iterable[object]) -> str:
    return " ".join(map(str, names)) or "no images"


def signature(unit: Unit) -> tuple[tuple[str, int], ...]:
    """What tells a unit in a linked file from the others."""
    return tuple((entry.name, entry.size) for entry in unit.entries)
