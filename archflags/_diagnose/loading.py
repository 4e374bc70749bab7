"""Which of a translation unit's images a GPU gets, and why it gets none."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from .._rules.facts import FEATURES, Version
from .._rules.gpus import (
    best_target,
    certain_features,
    gpu_features,
    last_toolkit,
    taken_image,
)
from .._rules.releases import FIRST_DRIVER_WITHOUT_TEGRA_CODE, ORIN
from .._rules.target import Image, current_number, dotted
from .._rules.toolkit import spell_version


class Load(NamedTuple):
    """What one GPU gets. With no image, `reason` says why."""

    gpu: int
    image: Image | None
    reason: str = ""

    @property
    def how(self) -> str:
        return "nothing" if self.image is None else "jit" if self.image.ptx else "native"

    @property
    def features(self) -> list[str]:
        return in_order(certain_features([self.image] if self.image else []))

    @property
    def lacks(self) -> list[str]:
        """What the GPU has, and the image cannot use."""
        return in_order(gpu_features(self.gpu).difference(self.features))

    @property
    def loses_fp4(self) -> bool:
        return self.image is not None and "fp4_cvt" in self.lacks

    def as_json(self) -> dict[str, object]:
        return {
            "gets": self.how,
            "image": self.image and self.image.name,
            "features": self.features,
            "lacks": self.lacks,
            "reason": self.reason or None,
        }

    def __str__(self) -> str:
        if self.image is None:
            return "nothing"
        return f"JIT from {self.image}" if self.image.ptx else f"native {self.image}"


def load(images: Collection[Image], gpu: int, release: Version | None = None) -> Load:
    """`release` is that of the driver, or else of the CUDA in use, if one is known."""
    image = taken_image(images, gpu)
    if gpu == ORIN and release and release >= FIRST_DRIVER_WITHOUT_TEGRA_CODE:
        desktop = taken_image((each for each in images if not each.ptx), ORIN - 1)
        image = image if image and not image.ptx else desktop or image
    return Load(gpu, image, "" if image else _why_not(images, gpu))


def remedy(gpu: int) -> str:
    last = last_toolkit(gpu)
    toolkit = f" with CUDA {spell_version(last)} or earlier" if last else ""
    return f"add {best_target(gpu)} to the arch list and rebuild{toolkit}"


def in_order(features: Iterable[str]) -> list[str]:
    return sorted(features, key=list(FEATURES).index)


def _why_not(images: Collection[Image], gpu: int) -> str:
    older = [image for image in images if image.target.rank[0] < current_number(gpu)]
    if not older:
        return "every image is for a newer GPU"
    nearest = max(older, key=lambda image: (*image.target.rank, image.ptx))
    number, suffix = nearest.target
    if suffix == "a":
        reason = f"{nearest} loads on {dotted(number)} alone"
    elif current_number(number) // 10 == current_number(gpu) // 10:
        until = " before CUDA 13.2" if gpu == ORIN else ""
        reason = f"Tegra and desktop GPUs do not share machine code such as {nearest}{until}"
    else:
        reason = f"{nearest} does not load outside {current_number(number) // 10}.x"
    return f"{reason}, and there is no plain PTX for {dotted(gpu)} or older"
