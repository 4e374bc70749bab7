"""Targets and images as immutable values, and which GPU loads which."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .facts import BASELINE_SHARED_KIB, GPUS

# From the fewest instructions to the most.
SUFFIXES = ("", "f", "a")


def dotted(gpu: int) -> str:
    """Spell 121 as "12.1"."""
    return f"{gpu // 10}.{gpu % 10}"


def current_number(gpu: int) -> int:
    """The number that the newest toolkit gives this GPU: 110 for 101."""
    return (gpu in GPUS and GPUS[gpu].renamed) or gpu


def shares_machine_code(built_for: int, gpu: int) -> bool:
    """Whether `gpu` is `built_for` or a later member of its family."""
    built_for, gpu = current_number(built_for), current_number(gpu)
    tegra = {number in GPUS and GPUS[number].tegra for number in (built_for, gpu)}
    return built_for // 10 == gpu // 10 and built_for <= gpu and len(tegra) == 1


class Target(NamedTuple):
    """What nvcc compiles for: a GPU number and a suffix, which is "", "f" or "a"."""

    number: int
    suffix: str = ""

    def __str__(self) -> str:
        return dotted(self.number) + self.suffix

    @property
    def code(self) -> str:
        """nvcc's and CMake's spelling: "120f"."""
        return f"{self.number}{self.suffix}"

    @property
    def rank(self) -> tuple[int, int]:
        """Newer GPUs rank higher, then `a` above `f` above plain."""
        return current_number(self.number), SUFFIXES.index(self.suffix)

    def recorded_features(self) -> frozenset[str] | None:
        """The features in the table of facts, or None for a GPU that it lacks."""
        gpu = GPUS.get(self.number)
        if gpu is None:
            return None
        levels = (gpu.plain, gpu.family, gpu.specific)[: SUFFIXES.index(self.suffix) + 1]
        return frozenset().union(*levels)


class Image(NamedTuple):
    """Machine code (`sm_120f`) or PTX (`compute_90`) for one target."""

    target: Target
    ptx: bool = False

    @classmethod
    def from_name(cls, name: str) -> Image:
        """The inverse of `name`."""
        kind, _, code = name.partition("_")
        digits = code.rstrip("af")
        suffix = code[len(digits) :]
        if kind not in ("sm", "compute") or not digits.isdecimal() or suffix not in SUFFIXES:
            raise ValueError(f"{name!r} is not the name of an image")
        return cls(Target(int(digits), suffix), kind == "compute")

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.target.code}"

    @property
    def flag(self) -> str:
        # The suffix stands on both sides: arch=compute_120,code=sm_120a has only plain features.
        return f"-gencode=arch=compute_{self.target.code},code={self.name}"

    def runs_on(self, gpu: int) -> bool:
        """Whether the driver loads this image on `gpu` (121 for 12.1), natively or by JIT."""
        number, suffix = self.target
        if current_number(number) == current_number(gpu):
            return True
        if suffix == "a":
            return False
        if self.ptx and not suffix:
            return gpu > number
        return shares_machine_code(number, gpu)


def sort_images(images: Iterable[Image]) -> tuple[Image, ...]:
    """Oldest GPU first, machine code before PTX, and no duplicates."""
    return tuple(
        sorted(set(images), key=lambda i: (i.target.number, i.ptx, SUFFIXES.index(i.target.suffix)))
    )


def merge_images(images: Iterable[Image]) -> tuple[Image, ...]:
    """Images that one nvcc call accepts: plain machine code gives way to `f` of its number."""
    wanted = set(images)
    replaced = {
        Image(Target(image.target.number))
        for image in wanted
        if image.target.suffix == "f" and not image.ptx
    }
    return sort_images(wanted - replaced)


def shared_memory_limit(images: Iterable[Image]) -> int:
    """The bytes of shared memory that a block can have on every known GPU that loads `images`."""
    limits = [
        min(
            (facts.shared_kib for gpu, facts in GPUS.items() if image.runs_on(gpu)),
            default=BASELINE_SHARED_KIB,
        )
        for image in images
    ]
    return min(limits) * 1024


def torch_list(images: Iterable[Image]) -> str:
    """Spell images as TORCH_CUDA_ARCH_LIST does. PTX alone has no such spelling: `compute_90`."""
    images = sort_images(images)
    words = []
    for image in images:
        paired = Image(image.target, not image.ptx) in images
        if not image.ptx:
            words.append(f"{image.target}+PTX" if paired else str(image.target))
        elif not paired:
            words.append(image.name)
    return ";".join(words)


def cmake_list(images: Iterable[Image]) -> str:
    """Spell images as the CUDA_ARCHITECTURES property does."""
    return ";".join(
        f"{image.target.code}-{'virtual' if image.ptx else 'real'}" for image in sort_images(images)
    )
