"""Whether a binary or a whole package runs on a computer: yes, no, or yes with named gaps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._rules.facts import Version
from .._rules.target import dotted
from .._rules.toolkit import spell_version
from .computer import Computer, Obstacle, only_host, wrong_host
from .inventory import Inventory
from .libraries import Alternative, Library, Need, alternatives
from .library_verdict import LibraryVerdict, families, judge_library
from .loading import Load, load, remedy

# A library with a smaller share of the translation units does not speak for its package.
_LEAST_SHARE = 1 / 50
_NO_KERNELS = "its fat binaries hold no kernel; it may keep them elsewhere, or compile at run time"


class GpuVerdict(NamedTuple):
    gpu: int
    ok: bool
    reason: str
    fix: str
    loads: list[Load]  # one for each of Inventory.loadable
    used: list[LibraryVerdict]  # of each set of alternatives, only one
    passed_over: list[LibraryVerdict]
    depends: list[str]  # what the files cannot tell
    warnings: list[str]

    @property
    def gaps(self) -> list[str]:
        found = ((v.library.name, v.obstacle.reason if v.obstacle else v.gap) for v in self.used)
        return [f"{name}: {gap}" for name, gap in found if gap and self.ok]

    @property
    def word(self) -> str:
        if not self.ok:
            return "unknown" if self.reason == _NO_KERNELS else "no"
        return "yes with gaps" if self.gaps else "yes"

    @property
    def needs(self) -> list[Need]:
        """What is asked of the driver: by all the code, and then by some of it, if more."""
        running = [verdict.needs for verdict in self.used if verdict.ok and verdict.needs]
        if not running:
            return []
        least, most = min(needs[0] for needs in running), max(needs[-1] for needs in running)
        return [least] if least.release == most.release else [least, most]


def judge_gpu(
    inventory: Inventory, libraries: Sequence[Library], computer: Computer, strict: bool
) -> GpuVerdict:
    gpu = computer.gpu
    release = computer.driver or computer.cuda
    loads = [load(group.images, gpu, release) for group in inventory.loadable]
    if not libraries:
        reason = "there is no machine code or PTX that a driver would load"
        fix = "inspect the file after its device link"
        return GpuVerdict(gpu, False, reason, fix, loads, [], [], [], [])

    used, passed_over = [], []
    depends: list[str] = []
    for choices in alternatives(libraries):
        judged = {choice: judge_library(choice.library, computer) for choice in choices}
        chosen = _choose(judged, computer)
        used.append(judged[chosen])
        passed_over += [verdict for choice, verdict in judged.items() if choice != chosen]
        depends += _depends(judged, chosen, computer)

    main = _main(used)
    obstacle = main.obstacle
    failed = next((index for index, result in enumerate(loads) if not result.image), None)
    if strict and failed is not None and not obstacle:
        reason = f"group {failed + 1} does not load: {loads[failed].reason}"
        obstacle = Obstacle(reason, remedy(gpu))
    elif strict and not obstacle:
        obstacle = next(filter(None, (verdict.obstacle for verdict in used)), None)
    reason, fix = obstacle or (f"the general code loads, {main.gets}", "")
    if main.obstacle and len(used) > 1:
        reason = f"in {main.library.name}, {reason}"
    if obstacle and not main.library.has_kernels:
        return GpuVerdict(gpu, False, _NO_KERNELS, "", loads, [], [], [], [])
    warnings = list(_warnings(used, computer)) if not obstacle else []
    return GpuVerdict(gpu, not obstacle, reason, fix, loads, used, passed_over, depends, warnings)


def _choose(judged: dict[Alternative, LibraryVerdict], computer: Computer) -> Alternative:
    """The build that a loader would take: by the CUDA release if known, and else the best."""

    def rank(choice: Alternative) -> tuple[object, ...]:
        verdict = judged[choice]
        return (
            _nearness(choice.cuda, computer.cuda),
            verdict.ok,
            choice.gpu == computer.gpu,
            not verdict.units("nothing"),
            not verdict.units("jit"),
            choice.gpu or 0,
            choice.cuda or (0, 0),
        )

    return max(judged, key=rank)


def _nearness(built: Version | None, in_use: Version | None) -> tuple[bool, int]:
    """Of the same major release, the newest that is no newer; failing that, the oldest."""
    if not built or not in_use or built[0] != in_use[0]:
        return False, -100
    return built <= in_use, -abs(built[1] - in_use[1])


def _depends(
    judged: dict[Alternative, LibraryVerdict], chosen: Alternative, computer: Computer
) -> Iterator[str]:
    outcomes: dict[str, list[str]] = {}
    for choice, verdict in judged.items():
        label = spell_version(choice.cuda) if choice.cuda and not choice.gpu else ""
        how = ", by JIT" if verdict.ok and verdict.units("jit") else ""
        outcomes.setdefault(verdict.word + how, []).append(label or choice.library.name)
    if len(outcomes) == 1 or (chosen.cuda and not chosen.gpu and computer.cuda):
        return
    cause = (
        "the build that the package loads"
        if chosen.gpu
        else "the CUDA release in use, which --cuda gives"
    )
    listed = "; ".join(f"{word} with {', '.join(names)}" for word, names in outcomes.items())
    yield f"{chosen.library.name} is one of {len(judged)} builds. By {cause}: {listed}"


def _main(used: list[LibraryVerdict]) -> LibraryVerdict:
    """The library that is built for the package's own arch list, where the others narrow it."""
    least = _LEAST_SHARE * max(verdict.library.units for verdict in used)
    images = {v.library: {image for part in v.loads for image in part.needs} for v in used}
    large = [verdict for verdict in used if verdict.library.units >= least]
    every_family = families(image for verdict in large for image in images[verdict.library])

    def breadth(verdict: LibraryVerdict) -> tuple[int, int, int]:
        own = images[verdict.library]
        jit = families(image for image in own if image.ptx and not image.target.suffix)
        reach = families(own) | {family for family in every_family if jit and family > min(jit)}
        is_general = not all(image.target.suffix for image in own)
        return is_general * len(reach), len(families(own)), verdict.library.units

    widest = max(large, key=breadth)
    if 2 * breadth(widest)[0] > len(every_family) > 1:
        return widest
    # No library stands out, so each is for GPUs of its own.
    return max(used, key=lambda verdict: (verdict.ok, breadth(verdict)))


def _warnings(used: list[LibraryVerdict], computer: Computer) -> Iterator[str]:
    gpu = computer.gpu
    loaded = [result for verdict in used for result in verdict.loads.values() if result.image]
    if missing := sum(verdict.units("nothing") for verdict in used):
        units = sum(verdict.library.units for verdict in used)
        yield (
            f"no image for {dotted(gpu)} in {missing} of {units} translation units: "
            "launching one of their kernels fails"
        )
    if all(result.loses_fp4 for result in loaded):
        yield f"{dotted(gpu)} gets only plain code, which has no FP4 instructions; {remedy(gpu)}"
    if any(result.how == "jit" for result in loaded):
        yield "JIT slows the first launch, and needs a driver as new as the toolkit of the build"
    if not computer.host and (found := wrong_host(used[0].library, only_host(gpu))):
        built = used[0].library.host.machine
        yield f"it is built for {built}, which no computer with {dotted(gpu)} is; {found.fix}"
