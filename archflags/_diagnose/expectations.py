"""Hold a binary's inventory against the list that it was meant for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._rules.gpus import certain_features, describe
from .._rules.target import Image, current_number
from .inventory import Inventory
from .loading import in_order, load


class Expectation(NamedTuple):
    image: Image
    status: str  # "present", "lost suffix", "wrong suffix" or "missing"
    reason: str

    @property
    def ok(self) -> bool:
        return self.status == "present"


def judge_list(inventory: Inventory, expected: Iterable[Image], strict: bool) -> list[Expectation]:
    """Each image must be in some unit. With `strict`, no unit may have lost its suffix."""
    return [_expectation(inventory, image, strict) for image in expected]


def rebuild_with(images: Iterable[Image]) -> str:
    flags = " ".join(image.flag for image in images)
    return f"rebuild with no cache, and see that nvcc gets {flags}"


def _expectation(inventory: Inventory, wanted: Image, strict: bool) -> Expectation:
    number, suffix = wanted.target
    # A list with both 12.0 and 12.0f is built as 12.0f, which serves the same GPUs.
    accepted = (suffix,) if suffix or wanted.ptx else ("", "f")
    present = plain_only = 0
    siblings: set[Image] = set()
    for group in inventory.loadable:
        same_gpu = {
            image
            for image in group.images
            if image.ptx == wanted.ptx
            and current_number(image.target.number) == current_number(number)
        }
        siblings |= same_gpu
        suffixes = {image.target.suffix for image in same_gpu}
        if suffixes.intersection(accepted):
            present += group.units
        elif suffixes == {""}:
            plain_only += group.units

    if present:
        reason = f"in {present} of {inventory.units} translation units"
        reason += f"; only the plain form is in {plain_only}" if plain_only else ""
        if strict and plain_only:
            return Expectation(wanted, "lost suffix", reason)
        return Expectation(wanted, "present", reason)
    if siblings:
        found = min(siblings)
        reason = f"built as {found}{_cost(wanted, found)}"
        return Expectation(wanted, "wrong suffix" if found.target.suffix else "lost suffix", reason)
    fallback = load([image for group in inventory.loadable for image in group.images], number)
    reason = f"{describe(number)} gets {fallback}"
    if wanted.ptx:
        reason = f"there is no PTX for {wanted.target}"
    elif fallback.image:
        reason += _cost(wanted, fallback.image)
    return Expectation(wanted, "missing", reason)


def _cost(wanted: Image, found: Image) -> str:
    lost = in_order(certain_features([wanted]) - certain_features([found]))
    return f", which lacks {', '.join(lost)}" if lost else ""
