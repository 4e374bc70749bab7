"""Spell the list for CMAKE_CUDA_ARCHITECTURES, which takes less than the target property does."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from ..._choose import choose
from ..._rules.errors import ArchError
from ..._rules.target import Image, Target, shares_machine_code, sort_images
from ..._rules.toolkit import Toolkit
from .script import Json, Script, is_true
from .settings import VARIABLE, Settings

_VALIDATORS = ("CMakeDetermineCUDACompiler.cmake", "Internal/CMakeCUDAArchitecturesValidate.cmake")


def hold(request: Json, script: Script) -> None:
    """Set `held` to the variable's value, or to "" to leave it as it is."""
    script.set("held", [_held(request, script)])


def spell(images: Iterable[Image]) -> str:
    """As people write it, with `90` for machine code and PTX together."""
    images = sort_images(images)
    words = []
    for target, ptx in images:
        both = Image(target, not ptx) in images
        words.append(target.code + ("" if both else "-virtual" if ptx else "-real"))
    return ";".join(dict.fromkeys(words))


def _held(request: Json, script: Script) -> str:
    settings = Settings(request["settings"])
    accepts = _validator(Path(request["CMAKE_ROOT"]))
    given = settings.architectures
    if settings.other_compiler or (given and not is_true(given)):
        return ""
    # What the project set stays, unless project() has yet to read it and would refuse it.
    too_late = is_true(request["CMAKE_CUDA_COMPILER_LOADED"]) and not request["_ARCHFLAGS_HIDDEN"]
    if settings.project_sets_architectures and (too_late or accepts(given)):
        return ""
    try:
        _, arch_list, toolkit = settings.choose()
    except ArchError:
        return _stand_in(settings)
    exact = spell(arch_list)
    if accepts(exact):
        return exact
    nearest = spell(i for image in arch_list for i in _nearest(image, toolkit, accepts))
    script.say(
        f"{VARIABLE} holds {nearest}, as CMake {request['CMAKE_VERSION']} refuses {exact} there. "
        "Targets that inherit it get the exact list.",
        topic="variable",
    )
    return nearest


def _stand_in(settings: Settings) -> str:
    """Any value that gets through project(). A later setting may yet replace the bad list, and
    else the first target that needs it reports it."""
    try:
        return spell(choose("all", settings.nvcc or None).arch_list.images[:1])
    except ArchError:
        return ""


def _nearest(image: Image, toolkit: Toolkit, accepts: Callable[[str], bool]) -> list[Image]:
    """A family's `a` targets have its GPUs and its instructions. A plain target has its GPUs."""
    number = image.target.number
    if accepts(image.target.code):
        return [image]
    if not accepts(f"{number}a"):
        return [Image(Target(number), image.ptx)]
    return [
        Image(target, image.ptx)
        for target in toolkit.targets
        if target.suffix == "a" and shares_machine_code(number, target.number)
    ]


def _validator(root: Path) -> Callable[[str], bool]:
    """This CMake's own test, which has changed within patch releases and between vendors."""
    paths = (root / "Modules" / name for name in _VALIDATORS)
    text = "".join(path.read_text(encoding="utf-8") for path in paths if path.is_file())
    found = re.search(r'_ARCHITECTURES MATCHES "(\^[^"]*-real[^"]*)"', text)
    return lambda value: not found or bool(re.match(found[1], value))
