"""The public functions that apply the rules on this machine."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from . import _machine
from ._choose import ToolkitLike, choose, choose_toolkit, report
from ._rules.declaration import Needs, VersionLike, Words, spell
from ._rules.errors import ArchError, NotServedError
from ._rules.facts import TOOLKITS
from ._rules.fit import Fit, fit_to_source, jit_image
from ._rules.parse import ArchList
from ._rules.plan import Plan, make_plan
from ._rules.source import PathLike, Source
from ._rules.target import Image, dotted
from ._rules.toolkit import Toolkit, recorded_toolkit


def resolve(
    text: str | ArchList | None = None,
    toolkit: ToolkitLike = None,
    unsupported: str | None = None,
    *,
    default: str | ArchList | None = None,
    ptx: str | None = None,
) -> ArchList:
    """Fit a list to a toolkit. What was changed is in the result's `notices`.

    Without `text`, the list comes from the environment, the project's `default` or the visible
    GPUs. `toolkit` is a release such as "13.0" or the path of an nvcc. An entry that it lacks
    raises ArchError, unless `unsupported` is "drop"; its default is ARCHFLAGS_UNSUPPORTED, or else
    "error". `ptx="newest"` adds plain PTX for the highest entry.
    """
    return choose(text, toolkit, unsupported=unsupported, default=default, ptx=ptx).arch_list


def gencode_flags(
    text: str | ArchList | None = None,
    requires: Words = (),
    archs: Words | None = None,
    toolkit: ToolkitLike = None,
    unsupported: str | None = None,
    *,
    nearest: bool = False,
    prefer: Words | None = None,
    gpus: Words | None = None,
    min_cuda: VersionLike | None = None,
    default: str | ArchList | None = None,
    ptx: str | None = None,
) -> list[str]:
    """nvcc's `-gencode` flags for a list, fitted to a declaration such as `Source` takes.

    Notices go to stderr. The result is never empty: NotServedError is raised instead, because nvcc
    without a flag silently builds for its default.
    """
    needs = Needs.read(requires, archs, nearest, prefer, gpus, min_cuda)
    choice = choose(text, _or_torchs(toolkit), unsupported=unsupported, default=default, ptx=ptx)
    fit = fit_to_source(choice.arch_list, choice.toolkit, needs)
    report([*choice.arch_list.notices, *fit.notices])
    if not fit.images:
        raise NotServedError(f"nothing serves the source: {fit.reason}")
    return [image.flag for image in fit.images]


class SourcePlan(NamedTuple):
    """What one source is compiled for. With no images, `left_out` says why."""

    images: tuple[Image, ...]
    left_out: str | None

    @property
    def flags(self) -> list[str]:
        return [image.flag for image in self.images]


class BuildPlan(Mapping[Source | PathLike, SourcePlan]):
    """What `plan` returns: a `SourcePlan` for each source that it was given, or for any file."""

    def __init__(self, plan: Plan, sources: Iterable[Source | PathLike]) -> None:
        self.arch_list = plan.arch_list
        self.defines = plan.defines
        own = (
            f"{s}: {notice}"
            for s, _, fit in (*plan.groups, *plan.shared())
            for notice in fit.notices
        )
        self.notices = tuple(dict.fromkeys([*plan.arch_list.notices, *own]))
        self._sources = dict.fromkeys(sources)
        general = dict.fromkeys(map(_key, self._sources), Fit(plan.arch_list.images))
        self._fits = {**general, **plan.fits()}

    def __getitem__(self, source: Source | PathLike) -> SourcePlan:
        fit = self._fits[_key(source)]
        return SourcePlan(fit.images, fit.reason or None)

    def __iter__(self) -> Iterator[Source | PathLike]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def __repr__(self) -> str:
        return f"<plan of {len(self)} sources for {self.arch_list}>"


def plan(
    sources: Iterable[Source | PathLike],
    text: str | ArchList | None = None,
    toolkit: ToolkitLike = None,
    default: str | ArchList | None = None,
    ptx: str | None = None,
) -> BuildPlan:
    """What a build of these sources would compile. A plain path gets the whole list.

    It prints nothing, and a source that nothing serves is no error, even a required one.
    """
    listed = [sources] if isinstance(sources, Source | str | os.PathLike) else list(sources)
    _, arch_list, chosen = choose(text, _or_torchs(toolkit), default=default, ptx=ptx)
    declared = [source for source in listed if isinstance(source, Source)]
    return BuildPlan(make_plan(arch_list, chosen, declared, strict=False), listed)


def jit_target(
    requires: Words = (),
    archs: Words | None = None,
    gpu: object = None,
    toolkit: ToolkitLike = None,
) -> str:
    """The target to compile for at run time, such as "sm_121a": NVRTC's `-arch`.

    It is the first of `archs` that loads on the GPU, or else the most capable target that does.
    `gpu` is a capability, a product or a device such as "cuda:1"; by default the visible GPUs,
    which must be alike. `toolkit` is the compiler's release. If nothing suits: NotServedError.
    """
    from ._guards.support import chosen_gpus  # which is slow to import

    needs = Needs.read(requires, archs)
    gpus = chosen_gpus(gpu)
    if len(gpus) != 1:
        found = (
            f"the visible GPUs differ: {', '.join(map(dotted, gpus))}" if gpus else "it found none"
        )
        raise ArchError(f'jit_target needs one GPU, and {found}; give gpu="cuda:0" or gpu="9.0"')
    chosen = choose_toolkit(toolkit)
    if image := jit_image(gpus[0], chosen, needs):
        return image.name
    raise NotServedError(_why_no_jit_target(gpus[0], chosen, needs))


def _why_no_jit_target(gpu: int, toolkit: Toolkit, needs: Needs) -> str:
    among = f" among {spell(needs.archs)}" if needs.archs else ""
    having = f" with {' and '.join(needs.requires)}" if needs.requires else ""
    reason = f"CUDA {toolkit.release} has no target{among}{having} that loads on {dotted(gpu)}"
    others = (other for other in map(recorded_toolkit, TOOLKITS) if jit_image(gpu, other, needs))
    other = next(others, None)
    return f"{reason}; CUDA {other.release} has one" if other else f"{reason}, nor has any other"


def _or_torchs(toolkit: ToolkitLike) -> ToolkitLike:
    """In a setup.py, the answer must be for the nvcc that torch will run."""
    return _machine.torch_nvcc() if toolkit is None else toolkit


def _key(source: Source | PathLike) -> Source | str:
    return os.path.abspath(source) if isinstance(source, str | os.PathLike) else source
