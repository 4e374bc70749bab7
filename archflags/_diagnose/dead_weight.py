"""The images that no known GPU would take, because each that could has a better one."""

from __future__ import annotations

import functools
from collections import defaultdict

from .._rules.facts import GPUS
from .._rules.gpus import preference
from .._rules.target import Image, sort_images
from .inventory import Inventory, Tally

_A_LATER_GPU = 999


def dead_weight(inventory: Inventory) -> dict[Image, Tally]:
    found: defaultdict[Image, Tally] = defaultdict(Tally)
    for group in inventory.loadable:
        served: set[int] = set()
        for image in sorted(group.images, key=preference, reverse=True):
            is_stored = image.name in group.image_bytes
            if is_stored and image.target.number in GPUS and _gpus(image) <= served:
                found[image].add(group.units, group.image_bytes[image.name])
            served |= _gpus(image)
    return {image: found[image] for image in sort_images(found)}


@functools.lru_cache(maxsize=256)
def _gpus(image: Image) -> frozenset[int]:
    return frozenset(gpu for gpu in (*GPUS, _A_LATER_GPU) if image.runs_on(gpu))
