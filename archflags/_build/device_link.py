"""Relocatable device code (-rdc): what a device link does to a plan, and the proof of its result.

nvlink joins all such objects into one fat binary of machine code, so a GPU takes one image for all
of them. With none that fits, the driver links again, but only if every object has PTX for it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._binary import CodeReader, Kernel, Unit, demangle, read_units, short_name
from .._rules.gpus import taken_image
from .._rules.target import Image, merge_images, sort_images
from .images import ADVICE
from .inputs import Finding, Input, gpus_served, images_named, signature, spell, spell_gpus
from .manifest import Manifest

Images = Sequence[Image]


class Outcome(NamedTuple):
    gpu: int
    own: Kernel  # as its source was compiled
    image: Image | None  # the one that the GPU takes after the link
    kept: Kernel | None  # as it is there


def loadable(images: Images, together: Sequence[Images]) -> tuple[Image, ...]:
    """The images by which GPUs get a source's code, if it is device-linked with `together`."""
    union = merge_images(image for each in together for image in each)
    relinked = _relinked(together)
    own = gpus_served(images)
    usable = [
        image for image in union if gpus_served([image]) <= (own & relinked if image.ptx else own)
    ]
    if gpus_served(usable) == own:
        return tuple(images)
    machine_code = _machine_code(images)
    native = gpus_served(machine_code)
    return sort_images([*machine_code, *(i for i in usable if not gpus_served([i]) <= native)])


def describe_loss(label: str, gpus: set[int]) -> str:
    return (
        f"{label} does not reach {spell_gpus(gpus)}: the driver compiles relocatable device code "
        "only if every source of the device link has PTX for the GPU. Add those GPUs to the list, "
        "or build the narrower sources without -rdc."
    )


def read_results(inputs: Sequence[Input], linked: Path) -> list[Unit]:
    """The units of a linked file that a device link may have made, with their kernels."""
    if not any(each.relocatable for each in inputs):
        return []
    whole = (each for each in inputs if not (each.relocatable or each.is_device_link))
    known = {signature(unit) for each in whole for unit in each.units}
    units = read_units(linked, CodeReader(ptx=False))
    return [unit for unit in units if not unit.leftover and signature(unit) not in known]


def outcomes(own: Unit, results: Sequence[Unit]) -> Iterator[Outcome]:
    """What became of each kernel of a relocatable unit, on each GPU that loads its machine code.

    A kernel that no host code names is dropped from every image, and has no outcome.
    """
    compiled = _kernels(own)
    homes = {
        name: found for found in map(_kernels, results) for each in found.values() for name in each
    }
    for gpu in sorted(gpus_served(compiled)):
        source = taken_image(compiled, gpu)
        for name, kernel in compiled[source].items() if source else ():
            if home := homes.get(name):
                image = taken_image(home, gpu)
                yield Outcome(gpu, kernel, image, home[image].get(name) if image else None)


def check_device_link(
    manifest: Manifest,
    inputs: Sequence[Input],
    linked: Path,
    units: Sequence[Unit],
    results: Sequence[Unit],
) -> Iterator[Finding]:
    """`linked` is a program or shared library. `units` are all of its units."""
    present = set(map(signature, units))
    # The linker takes only those members of a library that something refers to.
    joined = [
        each
        for each in inputs
        if each.relocatable and each.units and (each.is_own or signature(each.units[0]) in present)
    ]
    made = [images_named(entry.name for entry in unit.entries) for unit in results]
    planned = _machine_code(images_named(manifest.device_link))
    if planned and planned not in map(_machine_code, made) and any(i.is_own for i in joined):
        found = "; ".join(dict.fromkeys(map(spell, made))) or "nothing"
        yield Finding(
            f"the device link is planned for {spell(planned)}, but {linked} has {found}. "
            f"Give the plan's flags to nvcc -dlink.\n{ADVICE}"
        )
        return
    listed = gpus_served(images_named(manifest.listed))
    served = gpus_served(image for images in made for image in images)
    served |= _relinked([images_named(each.image_names) for each in joined])
    losses = []
    for each in joined:
        images = images_named(each.expected.loadable if each.expected else each.image_names)
        lost = (gpus_served(images) if each.expected else gpus_served(images) & listed) - served
        if native := lost & gpus_served(_machine_code(images)):
            losses.append(
                Finding(
                    f"the device link of {linked} leaves the relocatable code of {each} with no "
                    f"image for {spell_gpus(native)}. Give its images to nvcc -dlink too, or "
                    "device-link its library by itself (CUDA_RESOLVE_DEVICE_SYMBOLS in CMake)."
                )
            )
        elif lost:
            is_row = each.expected is not None and each.expected.kind == "row"
            untrue = " Its row of the table says that it does: the plan did not see -rdc."
            losses.append(Finding(describe_loss(str(each), lost) + untrue * is_row, is_row))
    yield from losses
    differ = len({frozenset(each.image_names) for each in joined}) > 1
    if differ and not any(loss.is_error for loss in losses):
        yield from _check_kernels(joined, results)


def _check_kernels(joined: Sequence[Input], results: Sequence[Unit]) -> Iterator[Finding]:
    """An image keeps one copy of a shared kernel, and nvlink skips code that it cannot use."""
    compiled = [(each, each.read_code(CodeReader(ptx=False))[0]) for each in joined]
    codes = [e.code for unit in [*results, *(u for _, u in compiled)] for e in unit.entries]
    if why := next((code.unchecked for code in codes if code and code.unchecked), ""):
        yield Finding(f"the kernels of the device link were not checked, because {why}", False)
        return
    owners = defaultdict(list)
    for each, unit in compiled:
        for name in {name for kernels in _kernels(unit).values() for name in kernels}:
            owners[name].append(each)
    problems: dict[tuple[str, str], str] = {}
    for each, unit in compiled:
        for gpu, own, _, kept in outcomes(unit, results):
            rival = next((other for other in owners[own.name] if other is not each), None)
            if kept is None:
                problem = (
                    "is missing from the image that the driver takes. Build this source without "
                    "-rdc, or give all sources of the device link the same targets."
                )
            elif kept.uses < own.uses or (rival and kept.stub and not own.stub):
                problem = (
                    f"runs the copy of {rival or 'a device function of another source'}, which "
                    "lacks its instructions. Make that static, put it in a namespace of its "
                    "source's own, or build this source without -rdc."
                )
            else:
                continue
            problems.setdefault(
                (own.name, each.name), f"of {each}, on {spell_gpus([gpu])}, {problem}"
            )
    for name, problem in zip(demangle([n for n, _ in problems]), problems.values(), strict=True):
        yield Finding(f"the relocatable kernel {short_name(name)} {problem}")


def _kernels(unit: Unit) -> dict[Image, dict[str, Kernel]]:
    return {
        Image.from_name(entry.name): {kernel.name: kernel for kernel in entry.code.kernels}
        for entry in unit.entries
        if entry.code and entry.name.startswith("sm_")
    }


def _machine_code(images: Images) -> tuple[Image, ...]:
    return sort_images(image for image in images if not image.ptx)


def _relinked(together: Sequence[Images]) -> set[int]:
    """The GPUs for which the driver can link again."""
    served = [gpus_served(image for image in images if image.ptx) for images in together]
    return set.intersection(*served) if served else set()
