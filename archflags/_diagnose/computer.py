"""The computer that a binary is judged for, and what there stops a library, whatever its images."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._rules.errors import ArchError
from .._rules.facts import GPUS, Version
from .._rules.releases import DRIVERS
from .._rules.toolkit import spell_version
from .libraries import Library


class Computer(NamedTuple):
    """What is None is not known, and stops nothing."""

    gpu: int
    driver: Version | None = None
    host: str | None = None  # "x86_64" or "aarch64"
    cuda: Version | None = None  # the release in use, by which a package chooses a library
    runtimes: frozenset[int] | None = None  # the major releases of libcudart that are there


class Obstacle(NamedTuple):
    reason: str
    fix: str


def only_host(gpu: int, name: str = "") -> str | None:
    """The processor that this GPU, or the product of this name, always comes with."""
    is_superchip = re.search(r"\bG[BH] ?\d00", name, re.IGNORECASE)
    is_one_chip = gpu in GPUS and (GPUS[gpu].tegra or GPUS[gpu].with_grace)
    return "aarch64" if is_superchip or is_one_chip else None


def wrong_host(library: Library, host: str | None) -> Obstacle | None:
    built = library.host.machine
    if not built or not host or built == host:
        return None
    reason = f"its GPU code fits, but it is built for an {built} host and the computer is {host}"
    return Obstacle(reason, f"use a build for {host}, whose GPU code may differ")


def wrong_runtime(library: Library, runtimes: frozenset[int] | None) -> Obstacle | None:
    major = library.host.cudart
    if not major or not runtimes or major in runtimes:
        return None
    there = " and ".join(f"CUDA {each}" for each in sorted(runtimes))
    reason = f"it needs libcudart.so.{major}, and the runtime is of {there}"
    return Obstacle(reason, f"use a build for CUDA {max(runtimes)}, or move to CUDA {major}")


def spell_driver(release: Version) -> str:
    branch = f" ({DRIVERS[release]})" if release in DRIVERS else ""
    return f"CUDA {spell_version(release)}{branch}"


def read_release(text: str, option: str) -> Version:
    """A CUDA release such as "12.8" or "13"."""
    found = re.fullmatch(r"(1\d)(?:\.(\d)(?:\.\d+)?)?", text.strip(), re.ASCII)
    if not found:
        raise ArchError(f"{option} {text[:40]!r} is not a CUDA release; give one such as 12.8")
    return int(found[1]), int(found[2] or 0)


def read_driver(text: str) -> Version:
    """Either of the two numbers that nvidia-smi prints: "570.86.10", or its CUDA release."""
    found = re.fullmatch(r"[Rr]?(\d{3})(?:\.\d+){0,2}", text.strip(), re.ASCII)
    if not found:
        return read_release(text, "--driver")
    releases = [release for release, branch in DRIVERS.items() if branch <= int(found[1])]
    if not releases or int(found[1]) >= max(DRIVERS.values()) + 5:
        raise ArchError(
            f"there is no record of driver {found[1]}; give --driver the CUDA release that "
            "nvidia-smi prints beside it"
        )
    return max(releases)
