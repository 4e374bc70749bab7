"""Decide what each target of a project gets: a plan, the list, or its own architectures."""

from __future__ import annotations

from collections import defaultdict

from ... import _machine
from ..._rules.errors import ArchError
from ..._rules.plan import Plan, make_plan
from ..._rules.target import Image, cmake_list, merge_images
from . import apply, steps
from .project import Target, read_targets
from .script import Json, Script, is_true, split
from .settings import VARIABLE


def answer(request: Json, script: Script) -> None:
    targets = read_targets(request["targets"])
    plans = {target: _plan(target) for target in targets if target.follows_the_list}
    if plans:
        toolkit = next(iter(plans.values())).toolkit
        steps.require_release(request["nvcc_before"] or toolkit.release, toolkit)
        script.call("set", "_ARCHFLAGS_NVCC_RELEASE", toolkit.release, "CACHE", "INTERNAL", "")
    code = {target: _images_of_sources(target, plan) for target, plan in plans.items()}
    taken_in = {
        target: [each for each in target.libraries if each in plans and each.leaves_device_link]
        for target in targets
        if target.links_device_code
    }

    own = [target for target in targets if target.compiles and target not in plans]
    # Where every source has the same images, no kernel can take the place of another's.
    lists = {plan.arch_list.images for plan in plans.values()}
    is_mixed = len(lists) > 1 or any(t.sources for t in plans) or any(t.cuda_files for t in own)

    wiring = apply.Wiring(script, split(request["python"]), request["CMAKE_GENERATOR"])
    for target, plan in plans.items():
        assert target.settings
        target.settings.announce(script)
        _warn_of_other_flags(target, script)
        linked_with = [images for each in taken_in.get(target, ()) for images in code[each]]
        # CUDA_ARCHITECTURES serves both the compiles and the device link.
        if target.sources or _beyond(linked_with, plan.arch_list.images):
            wiring.apply_plan(target, plan, linked_with)
        else:
            wiring.apply_list(target, cmake_list(plan.arch_list.images), isolate=is_mixed)
    for target in targets:
        wiring.connect_libraries(target)

    _report_own_architectures(own, script)
    for library, plan in plans.items():
        users = [target for target, libraries in taken_in.items() if library in libraries]
        if library.leaves_device_link:
            _warn_of_foreign_device_links(library, plan, code[library], users, script)


def _plan(target: Target) -> Plan:
    assert target.settings
    _, arch_list, toolkit = target.settings.choose()
    return make_plan(arch_list, toolkit, target.sources)


def _images_of_sources(target: Target, plan: Plan) -> list[tuple[Image, ...]]:
    general = [plan.arch_list.images] if target.general_files else []
    return general + [group.fit.images for group in plan.built]


def _beyond(code: list[tuple[Image, ...]], linked: tuple[Image, ...]) -> str:
    """The images of `code` that a device link for `linked` would not hold."""
    needed = merge_images([*linked, *(image for images in code for image in images)])
    return " ".join(image.name for image in needed if image not in linked)


def _warn_of_other_flags(target: Target, script: Script) -> None:
    own = target["CUDA_ARCHITECTURES"]
    if is_true(own) and not is_true(target["follows"]) and own != target[f"directory_{VARIABLE}"]:
        text = f"the arch list replaces CUDA_ARCHITECTURES ({own}) of {target.name}"
        script.say(text, "WARNING")
    places = list(dict.fromkeys(target.places_with_arch_flags()))
    if places and target.cuda_files:
        named = ", ".join(places[:5]) + (f" and {len(places) - 5} more" if places[5:] else "")
        script.say(
            f"{target.name} gets the arch list, but also has a -gencode or -arch flag in {named}. "
            "nvcc builds for both. Remove the flag, and say what the source is written for with "
            "archflags_target_sources(... ARCHS ...).",
            "WARNING",
        )


def _report_own_architectures(targets: list[Target], script: Script) -> None:
    overruled = defaultdict(list)
    for target in targets:
        settings = target.settings
        assert settings
        if is_true(target["follows"]):  # flags stand in for the value that it inherited
            script.set_property(target.name, "CUDA_ARCHITECTURES", "OFF")
        if not target.cuda_files:
            continue
        script.say(f"{target.name} keeps its own architectures, not the arch list")
        own = target["CUDA_ARCHITECTURES"]
        if settings.project_sets_architectures and own == settings.architectures:
            overruled[own, settings.overruled()].append(target.name)
    for (own, lists), names in overruled.items():
        if lists:
            script.say(
                f"the project sets {VARIABLE} to {own}, so {', '.join(names)} will not be built "
                f"for {lists}. To make that a fallback, set it only if(NOT DEFINED {VARIABLE}), "
                "after including archflags.",
                "WARNING",
            )


def _warn_of_foreign_device_links(
    library: Target, plan: Plan, code: list[tuple[Image, ...]], users: list[Target], script: Script
) -> None:
    """A device link for sm_100 relabels sm_100a code, which then also loads on 10.3."""
    remedy = f"or make {library.name} STATIC with CUDA_RESOLVE_DEVICE_SYMBOLS."
    if not users and (extra := _beyond(code, plan.arch_list.images)):
        script.say(
            f"{library.name} has relocatable code for {extra}, which the arch list lacks, so "
            f"another project that links it will not device-link it for that. Add it to the list, "
            + remedy,
            "WARNING",
        )
    for user in users:
        if not user.follows_the_list and (extra := _beyond(code, _own_images(user))):
            script.say(
                f"{user.name} keeps its own architectures, so its device link drops the "
                f"relocatable code of {library.name} for {extra}. Let it follow the list, {remedy}",
                "WARNING",
            )


def _own_images(target: Target) -> tuple[Image, ...]:
    try:
        return _machine.parse_variable(VARIABLE, target["CUDA_ARCHITECTURES"]).images
    except ArchError:
        return ()
