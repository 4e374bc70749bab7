"""The proof that the images in each object, and in the linked file, are the plan's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._binary import Unit
from .inputs import Finding, Input, signature, spell
from .manifest import Manifest

ADVICE = (
    "Look for -gencode, -arch or link-time optimisation in the CUDA flags, also of single sources, "
    "in NVCC_APPEND_FLAGS or NVCC_PREPEND_FLAGS, or in a compiler wrapper or its cache."
)


def check_images(
    manifest: Manifest, inputs: Sequence[Input], linked: Path | None, units: Sequence[Unit]
) -> Iterator[Finding]:
    """`units` are those of `linked`, where other libraries' images are ignored."""
    own = [each for each in inputs if each.is_own and each.units]
    problems = list(_check_objects(manifest, own))
    if linked and not problems:
        available = Counter(map(signature, units))
        for each in own:
            available.subtract(map(signature, each.units))
            # Device linking replaces relocatable units, and has a check of its own.
            if not each.relocatable and any(available[signature(unit)] < 0 for unit in each.units):
                problems.append(f"{linked} lacks the images of {each}")
    if problems:
        heading = "the images that were built differ from the plan:"
        yield Finding("\n  ".join([heading, *problems]) + f"\n{ADVICE}")


def has_other_images(each: Input) -> bool:
    found = (sorted(entry.name for entry in unit.entries) for unit in each.units)
    return each.expected is not None and any(n != sorted(each.expected.images) for n in found)


def _check_objects(manifest: Manifest, own: Sequence[Input]) -> Iterator[str]:
    found: Counter[str] = Counter()
    for each in own:
        if each.expected is None:
            if not each.is_device_link:
                yield (
                    f"{each.name} has {spell(each.image_names)}, but got no flags from archflags; "
                    "declare its source"
                )
            continue
        found[each.expected.mark] += len(each.units)
        if has_other_images(each):
            yield (
                f"{each.expected.label} is planned for {spell(each.expected.images)}, "
                f"but {each.name} has {spell(each.image_names)}"
            )
    for expected in manifest.expectations:
        if found[expected.mark] < expected.units:
            yield (
                f"{expected.label} has {expected.units} CUDA source(s), "
                f"but {found[expected.mark]} object(s) with readable GPU code"
            )
