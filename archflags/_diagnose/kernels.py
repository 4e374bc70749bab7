"""Kernel by kernel, what a GPU gets: machine code, PTX for JIT, a stub, or nothing."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from .._binary import CodeReader, each_demangled, short_name
from .._rules.gpus import taken_image
from .._rules.target import torch_list
from .inventory import images_named
from .library_verdict import LibraryVerdict

# From the worst to the best.
STATES = ("missing", "stub", "jit", "native")
# Kernels' names spell a number format by its bits as often as by its name.
_ALSO_MATCHES = {"fp4": ("e2m1",), "nvfp4": ("e2m1",), "fp8": ("float_e4m3", "float_e5m2")}


class ReaderFor(CodeReader):
    """Reads all machine code, and only the PTX that these GPUs would compile."""

    def __init__(self, gpus: Collection[int]) -> None:
        super().__init__()
        self._gpus = gpus

    def wanted(self, names: Sequence[str], leftover: bool) -> Container[str]:
        images = [] if leftover else images_named(names)
        taken = filter(None, (taken_image(images, gpu) for gpu in self._gpus))
        machine_code = [image for image in images if not image.ptx]
        return {image.name for image in (*(machine_code or images), *taken)}


class Fate(NamedTuple):
    name: str  # mangled
    library: str
    state: str  # one of STATES
    detail: str


class Kernels(NamedTuple):
    fates: list[Fate]
    unchecked: list[str]

    def names(self, state: str) -> list[str]:
        return [fate.name for fate in self.fates if fate.state == state]


def judge_kernels(used: Iterable[LibraryVerdict]) -> Kernels:
    fates: list[Fate] = []
    unchecked: dict[str, None] = {}
    for verdict in used:
        best: dict[str, Fate] = {}
        for fate in _fates(verdict):
            # A library with a unit for each architecture has one name in several of them.
            known = best.get(fate.name)
            if not known or STATES.index(fate.state) > STATES.index(known.state):
                best[fate.name] = fate
        fates += best.values()
        for part, result in verdict.loads.items():
            for image, why in part.unchecked.items():
                # An image that this GPU does not take matters only as a list of names.
                if image == str(result.image) or not any(part.kernels.values()):
                    unchecked[f"{image} of {verdict.library.name} was not checked: {why}"] = None
    return Kernels(fates, list(unchecked))


def _fates(verdict: LibraryVerdict) -> Iterator[Fate]:
    library = verdict.library.name
    for part, result in verdict.loads.items():
        names = dict.fromkeys((name for each in part.kernels.values() for name in each), "")
        image = str(result.image)
        # PTX that is linked again by JIT is not read, and has the kernels of its machine code.
        taken = part.kernels.get(image) or (names if image not in part.kernels else {})
        if image in part.unchecked and not taken:
            taken = names
        absent = f"not in {image}" if result.image else f"built for {torch_list(part.needs)}"
        for name in names:
            if not result.image or name not in taken:
                yield Fate(name, library, "missing", absent)
            elif taken[name]:
                yield Fate(name, library, "stub", f"in {image}, {taken[name]}")
            else:
                yield Fate(name, library, result.how, image)


def matched_words(text: str) -> tuple[str, ...]:
    text = text.strip().lower()
    return text, *_ALSO_MATCHES.get(text, ())


def labels(names: Iterable[str], match: str = "") -> dict[str, str]:
    """For each name that matches, a short one that its kin share."""
    unique, words = list(dict.fromkeys(names)), matched_words(match)
    found = {}
    for name, demangled in zip(unique, each_demangled(unique), strict=True):
        text = f"{name} {demangled}".lower() if match else ""
        if any(word in text for word in words):
            found[name] = _label(demangled)
    return found


def _label(demangled: str) -> str:
    label = short_name(demangled)
    # CUTLASS has a few kernels, each of which runs whatever its first argument is.
    if re.fullmatch(r"cutlass::(device_kernel|Kernel\d?)", label):
        inner = re.search(r"\bMainloop\w+", demangled) or re.search(r"(?<=<)[\w:]+", demangled)
        return f"{label}<{inner[0]}>" if inner else label
    return label
