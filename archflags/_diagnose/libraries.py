"""The libraries of a package: their code, what it asks of a driver, and which are alternatives."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._binary import Host, Unit
from .._rules.facts import Version
from .._rules.releases import FIRST_DRIVER_WITH_ZSTD, PTX_RELEASES
from .._rules.target import Image
from .inventory import Relinking, images_named

# What an entry's header says: its name, its packing, and the version of its PTX.
_Stored = tuple[str, str, Version | None]


class Need(NamedTuple):
    """The oldest driver that will do, as the CUDA release that it supports."""

    release: Version
    why: str


NO_NEED = Need((0, 0), "")


class Part:
    """The translation units of one library that have the same images."""

    def __init__(self, stored: Iterable[_Stored]) -> None:
        self.needs = _needs(stored)
        self.units = 0
        self.bytes = 0
        # If they were read: for each image, its kernels, and for each why it is a stub, or "".
        self.kernels: dict[str, dict[str, str]] = {}
        self.unchecked: dict[str, str] = {}

    def add(self, unit: Unit) -> None:
        self.units += 1
        for entry in unit.entries:
            self.bytes += entry.size
            if entry.code:
                known = self.kernels.setdefault(entry.name, {})
                for kernel in entry.code.kernels:
                    if known.get(kernel.name) != "":
                        known[kernel.name] = kernel.stub
                if entry.code.unchecked:
                    self.unchecked[entry.name] = entry.code.unchecked


class Library:
    """A file that is loaded or linked as a whole."""

    def __init__(self, path: str, host: Host) -> None:
        self.path = path
        self.name = path  # later, only from the folder that holds all the package's libraries
        self.host = host
        self.cuda_major = host.cudart
        self._parts: dict[tuple[frozenset[_Stored], bool, bool], Part] = {}
        self.parts: list[Part] = []  # those that a driver could load, largest first
        self.has_kernels = False

    def add(self, unit: Unit) -> None:
        stored = frozenset((entry.name, entry.packing, entry.isa) for entry in unit.entries)
        key = stored, unit.leftover, all(entry.empty for entry in unit.entries)
        if key not in self._parts:
            self._parts[key] = Part(stored)
        self._parts[key].add(unit)

    def finish(self) -> None:
        inputs = [part for (_, leftover, _), part in self._parts.items() if leftover]
        input_needs = {image: need for part in inputs for image, need in part.needs.items()}
        relinking = Relinking([part.needs for part in inputs])
        with_code: list[Part] = []
        without: list[Part] = []
        for (stored, leftover, empty), part in self._parts.items():
            for _, _, isa in stored:
                if not self.host.cudart and isa in PTX_RELEASES:
                    self.cuda_major = max(self.cuda_major or 0, PTX_RELEASES[isa][0])
            if part.needs and not leftover:
                part.needs |= {i: input_needs[i] for i in relinking.ptx_for(part.needs)}
                # Linking through nvcc adds a unit with no kernel, perhaps for quite another GPU.
                (without if empty else with_code).append(part)
        self.has_kernels = bool(with_code)
        self.parts = sorted(with_code or without, key=lambda p: (p.units, p.bytes), reverse=True)

    @property
    def units(self) -> int:
        return sum(part.units for part in self.parts)


class Libraries:
    """Collects libraries from the units that pass through `watch`."""

    def __init__(self) -> None:
        self.all: list[Library] = []

    def watch(self, units: Iterable[Unit]) -> Iterator[Unit]:
        found: dict[str, Library] = {}
        for unit in units:
            # The objects of a static archive, libfoo.a(bar.o), are one library.
            path = unit.archive or unit.file
            if path not in found:
                found[path] = Library(path, unit.host)
            found[path].add(unit)
            yield unit
        for library in found.values():
            library.finish()
        loadable = [library for library in found.values() if library.parts]
        self.all = [library for library in loadable if library.has_kernels] or loadable
        folders = [os.path.dirname(library.path) for library in self.all]
        common = os.path.commonpath(map(os.path.abspath, folders)) if folders else ""
        for library in self.all:
            library.name = os.path.relpath(library.path, common)


class Alternative(NamedTuple):
    """One of the builds of a library, of which its package loads one."""

    library: Library
    gpu: int | None  # the 90 of sm90/ops.so
    cuda: Version | None  # the 12.8 of libops_cuda128.so


_GPU_LABEL = r"(?<![a-z])(?:sm|cc)[_-]?(\d{2,3})[af]?(?![\da-z])"
_CUDA_LABEL = r"(?<![a-z])cu(?:da)?[_-]?v?(1\d)[._]?(\d|x)?(?![\da-z])"


def alternatives(libraries: Iterable[Library]) -> list[list[Alternative]]:
    """Libraries whose paths differ only in a GPU or a CUDA release belong together."""
    sets = defaultdict(list)
    for library in libraries:
        path = library.path.lower()
        sets[re.sub(f"{_GPU_LABEL}|{_CUDA_LABEL}", "*", path)].append(library)
    return [_labelled(members) for members in sets.values()]


def _labelled(members: list[Library]) -> list[Alternative]:
    gpus = _differing(members, _GPU_LABEL)
    releases = _differing(members, _CUDA_LABEL)
    return [
        Alternative(
            library,
            int(gpu[0]) if gpu else None,
            (int(cuda[0]), int(cuda[1].strip("x") or 0)) if cuda else None,
        )
        for library, gpu, cuda in zip(members, gpus, releases, strict=True)
    ]


def _differing(members: list[Library], label: str) -> tuple[tuple[str, ...], ...]:
    """Each member's label, at the first place where they differ; they may lie under cu13/."""
    found = [[m.groups("") for m in re.finditer(label, each.path.lower())] for each in members]
    places = (place for place in zip(*found, strict=False) if len(set(place)) > 1)
    return next(places, ((),) * len(members))


def _needs(stored: Iterable[_Stored]) -> dict[Image, Need]:
    needs = {}
    for name, packing, isa in stored:
        for image in images_named([name]):
            found = [NO_NEED]
            if packing == "zstd":
                found.append(Need(FIRST_DRIVER_WITH_ZSTD, "its images are packed with zstd"))
            if isa in PTX_RELEASES:
                found.append(Need(PTX_RELEASES[isa], f"it needs JIT of PTX {isa[0]}.{isa[1]}"))
            needs[image] = max(found)
    return needs
