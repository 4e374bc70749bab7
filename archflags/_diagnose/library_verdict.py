"""Whether one library runs on a computer. docs/diagnostics.md gives the rule and its reasons."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._rules.releases import FIRST_DRIVER_WITHOUT_TEGRA_CODE
from .._rules.target import Image, current_number, dotted, sort_images, torch_list
from .._rules.toolkit import spell_version
from .computer import Computer, Obstacle, spell_driver, wrong_host, wrong_runtime
from .libraries import NO_NEED, Library, Need, Part
from .loading import Load, load, remedy

GENERAL_FAILS = "the general code does not load: "
_LISTS_NAMED = 3


class LibraryVerdict(NamedTuple):
    library: Library
    loads: dict[Part, Load]
    obstacle: Obstacle | None  # why it does not run
    needs: list[Need]  # of the driver: for all its code, and then for JIT if that asks more

    @property
    def ok(self) -> bool:
        return self.obstacle is None

    def units(self, how: str) -> int:
        return sum(part.units for part, result in self.loads.items() if result.how == how)

    @property
    def word(self) -> str:
        return "no" if not self.ok else "yes with gaps" if self.units("nothing") else "yes"

    @property
    def gets(self) -> str:
        """What most of its code gets, and whether some needs JIT."""
        loaded = [result for result in self.loads.values() if result.image]
        jit = self.units("jit")
        some = f", and JIT in {jit} of {self.library.units} units" * (loaded[0].how != "jit")
        return f"{loaded[0]}{some if jit else ''}"

    @property
    def gap(self) -> str:
        """The code that does not load, or ""."""
        failed = [part for part, result in self.loads.items() if not result.image]
        if not failed:
            return ""
        lists = list(dict.fromkeys(torch_list(part.needs) for part in failed))
        more = " or others" if len(lists) > _LISTS_NAMED else ""
        return (
            f"{self.units('nothing')} of {self.library.units} translation units do not load: "
            f"they are built for {' or '.join(lists[:_LISTS_NAMED])}{more}"
        )


def judge_library(library: Library, computer: Computer) -> LibraryVerdict:
    gpu, driver = computer.gpu, computer.driver
    runtime = NO_NEED
    if library.cuda_major:
        runtime = Need((library.cuda_major, 0), f"it is built with CUDA {library.cuda_major}")
    # A driver for Orin that runs CUDA 13 at all is one that loads desktop code.
    assumed = FIRST_DRIVER_WITHOUT_TEGRA_CODE if runtime.release >= (13, 0) else None
    release = driver or computer.cuda or assumed
    loads = {part: load(sort_images(part.needs), gpu, release) for part in library.parts}
    needs = _needs(loads, runtime)
    obstacle = _lacks_code(loads, gpu)
    if driver and needs and driver < needs[-1].release and not obstacle:
        loads = {part: _load_with_driver(part, result, computer) for part, result in loads.items()}
        if driver < runtime.release or _lacks_code(loads, gpu):
            need = needs[-1]
            obstacle = Obstacle(
                f"{need.why}, and the driver supports only CUDA {spell_version(driver)}",
                f"update the driver to one for {spell_driver(need.release)} or later",
            )
    obstacle = (
        obstacle or wrong_host(library, computer.host) or wrong_runtime(library, computer.runtimes)
    )
    return LibraryVerdict(library, loads, obstacle, needs)


def families(images: Iterable[Image]) -> set[int]:
    return {current_number(image.target.number) // 10 for image in images}


def _needs(loads: dict[Part, Load], runtime: Need) -> list[Need]:
    always, for_jit = [runtime], [NO_NEED]
    for part, result in loads.items():
        if result.image:
            (for_jit if result.image.ptx else always).append(part.needs[result.image])
            if not result.image.runs_on(result.gpu):
                why = f"{dotted(result.gpu)} loads {result.image} only from then on"
                always.append(Need(FIRST_DRIVER_WITHOUT_TEGRA_CODE, why))
    first, second = max(always), max(for_jit)
    return [first] * (first != NO_NEED) + [second] * (second.release > first.release)


def _load_with_driver(part: Part, ideal: Load, computer: Computer) -> Load:
    known = [i for i, need in part.needs.items() if need.release <= (computer.driver or (0, 0))]
    result = load(known, computer.gpu, computer.driver)
    if ideal.image and not result.image:
        return result._replace(reason=f"{ideal.image} is newer than the driver")
    return result if result.image else ideal


def _lacks_code(loads: dict[Part, Load], gpu: int) -> Obstacle | None:
    """None if the code that loads outweighs the code that ought to and does not."""
    loaded = [part for part, result in loads.items() if result.image]
    has_its_own = any(map(_is_for_one_family, loaded))

    def is_for_other_gpus(part: Part) -> bool:
        if all(image.target.suffix for image in part.needs):
            return True
        is_for_newer = all(image.target.number > gpu for image in part.needs)
        return has_its_own and (is_for_newer or _is_for_one_family(part))

    failed = [part for part, result in loads.items() if not result.image]
    wanting = [part for part in failed if not is_for_other_gpus(part)]
    if loaded and _weight(loaded) >= _weight(wanting):
        return None
    reason = loads[(wanting or failed)[0]].reason
    return Obstacle(GENERAL_FAILS + reason, remedy(gpu))


def _is_for_one_family(part: Part) -> bool:
    has_plain_ptx = any(image.ptx and not image.target.suffix for image in part.needs)
    return len(families(part.needs)) == 1 and not has_plain_ptx


def _weight(parts: list[Part]) -> tuple[int, int]:
    return sum(part.units for part in parts), sum(part.bytes for part in parts)
