"""The link-time proof: the images in each object, and in the linked file, are the plan's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._binary import Unit, read_units
from .._rules.errors import ArchError
from .._rules.target import Image, merge_images


class Expectation(NamedTuple):
    """What the objects of one declaration must hold."""

    mark: str  # the text that the prelude leaves in them
    label: str
    images: list[str]
    units: int  # the fewest objects there can be


def check_link(
    expectations: Sequence[Expectation], objects: Iterable[Path], linked: Path | None
) -> None:
    """Raise ArchError if anything differs. Other libraries' images in `linked` are ignored.

    Files that fail are removed, so that they are neither installed nor taken as up to date: the
    cause may be an environment variable, whose change no build system notices.
    """
    problems: list[str] = []
    ours: list[tuple[Expectation, Unit]] = []
    for path in objects:
        units = list(read_units(path))
        if not units:
            continue
        data = path.read_bytes()
        expected = next((each for each in expectations if each.mark.encode() in data), None)
        if expected is None:
            problems.append(
                f"{path} has {_spell(_names(units[0]))}, but got no flags from archflags; "
                "declare its source"
            )
            continue
        for unit in units:
            ours.append((expected, unit))
            if sorted(_names(unit)) != sorted(expected.images):
                problems.append(
                    f"{expected.label} is planned for {_spell(expected.images)}, "
                    f"but {path} has {_spell(_names(unit))}"
                )
                path.unlink(missing_ok=True)
    for expected in expectations:
        found = sum(owner is expected for owner, _ in ours)
        if found < expected.units:
            problems.append(
                f"{expected.label} has {expected.units} CUDA source(s), "
                f"but {found} object(s) with readable GPU code"
            )
    if linked and not problems:
        problems += _check_linked(ours, linked)
    if problems:
        if linked:
            linked.unlink(missing_ok=True)
        raise ArchError(
            "\n  ".join(["the images that were built differ from the plan:", *problems])
            + "\nLook for -gencode, -arch or link-time optimisation in the CUDA flags, in "
            "NVCC_APPEND_FLAGS or NVCC_PREPEND_FLAGS, or in a compiler wrapper or its cache."
        )


def _check_linked(ours: Sequence[tuple[Expectation, Unit]], linked: Path) -> list[str]:
    loaded = [unit for unit in read_units(linked) if not unit.leftover]
    available = Counter(map(_signature, loaded))
    absent = []
    for expected, unit in ours:
        available[_signature(unit)] -= 1
        if available[_signature(unit)] < 0:
            absent.append(expected)
    # Device linking replaces relocatable units with one that has the union of their machine code.
    union = merge_images(Image.from_name(name) for each in absent for name in each.images)
    machine_code = {image.name for image in union if not image.ptx}
    our_units = {_signature(unit) for _, unit in ours}
    others = [unit for unit in loaded if _signature(unit) not in our_units]
    if not absent or any(machine_code == _machine_code(unit) for unit in others):
        return []
    labels = ", ".join(dict.fromkeys(each.label for each in absent))
    found = "; ".join(dict.fromkeys(_spell(_names(unit)) for unit in others)) or "nothing else"
    return [f"{linked} lacks {_spell(map(str, union))} of {labels}; it has {found}"]


def _names(unit: Unit) -> list[str]:
    return [entry.name for entry in unit.entries]


def _machine_code(unit: Unit) -> set[str]:
    return {name for name in _names(unit) if name.startswith("sm_")}


def _signature(unit: Unit) -> tuple[tuple[str, int], ...]:
    return tuple((entry.name, entry.size) for entry in unit.entries)


def _spell(names: Iterable[str]) -> str:
    return " ".join(names) or "no images"
