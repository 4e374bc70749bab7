"""A CUDA toolkit as a value: its version, its targets and their features."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from . import facts
from .errors import ArchError
from .facts import GPUS, TOOLKITS, Version
from .target import Target, current_number


class Toolkit(NamedTuple):
    """A real nvcc, or with `nvcc` None the record of one."""

    version: Version
    targets: frozenset[Target]
    nvcc: str | None = None
    # Asks ptxas about a target that is newer than the table of facts.
    probe: Callable[[Target], frozenset[str]] | None = None
    notices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"CUDA {self.release} ({self.nvcc or 'recorded'})"

    @property
    def release(self) -> str:
        """The version as "13.0"."""
        return spell_version(self.version)

    def features(self, target: Target) -> frozenset[str]:
        recorded = target.recorded_features()
        if recorded is not None:
            return recorded
        if self.probe is None:
            raise ArchError(f"the features of {target} are unknown, and there is no ptxas to ask")
        return self.probe(target)

    def find(self, target: Target) -> Target | None:
        """`target` under the number that this toolkit knows it by, or None if it lacks it."""
        if target in self.targets:
            return target
        wanted = (current_number(target.number), target.suffix)
        return next(
            (t for t in self.targets if (current_number(t.number), t.suffix) == wanted), None
        )


def spell_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def recorded_toolkit(version: Version | str = TOOLKITS[-1]) -> Toolkit:
    """The record of a release such as "13.0" or "12.8.1"; by default, of the newest."""
    if isinstance(version, str):
        releases = {spell_version(known): known for known in TOOLKITS}
        release = ".".join([*version.strip().split("."), "0"][:2])
        if release not in releases:
            raise ArchError(
                f"there is no record of CUDA {version!r}, only of {', '.join(releases)}; "
                "for another release, name its nvcc"
            )
        version = releases[release]
    targets = set()
    for number, gpu in GPUS.items():
        if gpu.since <= version <= gpu.until:
            targets.add(Target(number))
            if number >= facts.FIRST_GPU_WITH_A:
                targets.add(Target(number, "a"))
            if number >= facts.FIRST_GPU_WITH_F and version >= facts.FIRST_TOOLKIT_WITH_FAMILIES:
                targets.add(Target(number, "f"))
    return Toolkit(version, frozenset(targets))


def release_on_pypi(targets: Iterable[Target], gpus: Iterable[int] = ()) -> Toolkit:
    """The oldest release on PyPI among those that have the most of these targets."""
    wanted = {*targets, *map(Target, gpus)}
    releases = [recorded_toolkit(each) for each in TOOLKITS if each >= facts.FIRST_TOOLKIT_ON_PYPI]
    return max(releases, key=lambda toolkit: sum(bool(toolkit.find(t)) for t in wanted))


def toolkits_with(target: Target) -> list[Version]:
    """The recorded releases that compile for `target`, oldest first."""
    return [version for version in TOOLKITS if recorded_toolkit(version).find(target)]
