"""Count the images of a binary and group its translation units, in memory that does not grow."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .._binary import BinaryError, Unit
from .._rules.target import SUFFIXES, Image

MAX_GROUPED_IMAGES = 100_000
_FILES_KEPT = 8


class Tally:
    def __init__(self) -> None:
        self.count = 0
        self.bytes = 0

    def add(self, count: int, size: int) -> None:
        self.count += count
        self.bytes += size


class _Key(NamedTuple):
    names: frozenset[str]
    leftover: bool
    relink: frozenset[Image] = frozenset()


class Group:
    """The translation units that have one set of images."""

    def __init__(self, key: _Key) -> None:
        self.names = sorted(key.names, key=_name_order)
        self.leftover = key.leftover
        self.relink = sorted(key.relink)  # PTX that it takes from the file's relocatable units
        self.images = [] if key.leftover else images_named(self.names) + self.relink
        self.units = 0
        self.image_bytes: Counter[str] = Counter()
        self.files: list[str] = []  # the first few
        self.file_count = 0

    @property
    def bytes(self) -> int:
        return self.image_bytes.total()

    def add(self, file: str, units: int, image_bytes: Counter[str]) -> None:
        self.units += units
        self.image_bytes.update(image_bytes)
        self.file_count += 1
        if len(self.files) < _FILES_KEPT:
            self.files.append(file)


class Inventory:
    """`groups` starts with the largest group that a driver could load."""

    def __init__(self, units: Iterable[Unit]) -> None:
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._groups: dict[_Key, Group] = {}
        self._grouped_images = 0
        for file, its_units in itertools.groupby(units, key=lambda unit: unit.file):
            self._add_file(file, its_units)
        self.tallies = dict(sorted(self._tallies.items(), key=lambda item: _name_order(item[0])))
        self.groups = sorted(
            self._groups.values(),
            key=lambda group: (bool(group.images), group.units, len(group.images), group.bytes),
            reverse=True,
        )
        self.loadable = [group for group in self.groups if group.images]
        self.units = sum(group.units for group in self.groups)

    def _add_file(self, file: str, units: Iterable[Unit]) -> None:
        found: Counter[_Key] = Counter()
        sizes: defaultdict[_Key, Counter[str]] = defaultdict(Counter)
        for unit in units:
            key = _Key(frozenset([entry.name for entry in unit.entries]), unit.leftover)
            if key not in found and key not in self._groups:
                self._make_room(file, len(key.names))
            found[key] += 1
            image_bytes = sizes[key]
            for entry in unit.entries:
                image_bytes[entry.name] += entry.size
                tally = self._tallies[entry.name]
                tally.count += 1
                tally.bytes += entry.size
        inputs = [images_named(key.names) for key in found if key.leftover]
        relinking = Relinking(inputs)
        for key, count in found.items():
            image_bytes = sizes[key]
            if inputs and not key.leftover:
                key = key._replace(relink=relinking.ptx_for(images_named(key.names)))
            if key not in self._groups:
                self._make_room(file, len(key.relink))
                self._groups[key] = Group(key)
            self._groups[key].add(file, count, image_bytes)

    def _make_room(self, file: str, images: int) -> None:
        self._grouped_images += images
        if self._grouped_images > MAX_GROUPED_IMAGES:
            raise BinaryError(
                f"the groups of {file} list more than {MAX_GROUPED_IMAGES:,} images, which is the "
                "limit. It is probably corrupt: download or build it again."
            )


def images_named(names: Iterable[str]) -> list[Image]:
    """What the driver chooses from. LTO code needs a link first, and Tile IR has its own rules."""
    images = []
    for name in names:
        with contextlib.suppress(ValueError):
            images.append(Image.from_name(name))
    return images


class Relinking:
    """Where linked code does not fit the GPU, the driver links again if every input has PTX."""

    def __init__(self, inputs: Collection[Collection[Image]]) -> None:
        self._machine_code = {image for images in inputs for image in images if not image.ptx}
        ptx = [{image for image in images if image.ptx} for images in inputs] or [set()]
        plain = [[image for image in images if not image.target.suffix] for images in ptx]
        shared_floor = [max(map(min, plain))] if all(plain) else []
        self._ptx = frozenset(set.intersection(*ptx).union(shared_floor))

    def ptx_for(self, images: Collection[Image]) -> frozenset[Image]:
        """A device link yields only machine code, for its inputs' GPUs: there is no other sign."""
        is_theirs = not self._machine_code or not self._machine_code.isdisjoint(images)
        is_linked = bool(images) and is_theirs and not any(image.ptx for image in images)
        return self._ptx if is_linked else frozenset()


def _name_order(name: str) -> tuple[int, bool, str, int]:
    kind, _, code = name.partition("_")
    digits = code.rstrip("af")
    return int(digits), kind != "sm", kind, SUFFIXES.index(code[len(digits) :])
