"""What each GPU gets from a resolved list, and which parts of the list do nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from .._rules.declaration import Needs
from .._rules.errors import ArchError
from .._rules.facts import TOOLKITS
from .._rules.fit import fit_request
from .._rules.gpus import best_target, certain_features, known_gpus
from .._rules.parse import ArchList
from .._rules.target import Image, Target, current_number, sort_images, torch_list
from .._rules.toolkit import Toolkit, recorded_toolkit
from .loading import Load, load


def loads_by_gpu(images: Iterable[Image], toolkit: Toolkit) -> list[Load]:
    """One for each GPU from the toolkit's oldest on, newer ones than the toolkit's too."""
    numbers = {current_number(target.number) for target in toolkit.targets}
    gpus = numbers.union(gpu for gpu in known_gpus() if gpu > min(numbers))
    images = tuple(images)
    return [load(images, gpu, toolkit.version) for gpu in sorted(gpus)]


def future_ptx(images: Iterable[Image]) -> Image | None:
    """What a GPU of a family that does not exist yet would get."""
    return max((i for i in images if i.ptx and not i.target.suffix), default=None)


def fix(result: Load, toolkit: Toolkit, needs: Needs) -> str:
    """The entry that would give this GPU code, or more features; "" if the source has no more."""
    if result.image and not result.lacks:
        return ""
    wanted = best_target(result.gpu)
    toolkits = [each for each in (toolkit, *map(recorded_toolkit, TOOLKITS)) if each.find(wanted)]
    for each in toolkits:
        target = each.find(wanted) or wanted
        gained = load(would_build(Image(target), each, needs), result.gpu)
        if gained.image and (not result.image or set(gained.features) > set(result.features)):
            return f"add {target}" if each is toolkit else f"add {wanted}, with CUDA {each.release}"
    return "" if toolkits else f"add {wanted}"


def would_build(entry: Image, toolkit: Toolkit, needs: Needs) -> tuple[Image, ...]:
    """What one more entry would give the source."""
    try:
        return fit_request((entry,), toolkit, needs)
    except ArchError:  # its archs and requires disagree there
        return ()


def remarks(arch_list: ArchList, loads: Sequence[Load]) -> list[str]:
    gpus = [result.gpu for result in loads]
    found = [*_redundant_entries(arch_list, gpus), *_idle_ptx(arch_list, loads)]
    return list(dict.fromkeys(found))


def _redundant_entries(arch_list: ArchList, gpus: Sequence[int]) -> Iterator[str]:
    """Each is judged against the entries that stay, so all that are named can go together."""
    staying: dict[tuple[Image, ...], str] = {}
    for entry in arch_list.entries:
        if entry.images in staying:
            yield f"{entry.text} is redundant: it repeats {staying[entry.images]}"
        elif entry.images:
            staying[entry.images] = entry.text
    for images, text in list(staying.items()):
        others = sort_images(image for other in staying if other != images for image in other)
        covers = [
            image if image in others else next((o for o in others if _covers(o, image, gpus)), None)
            for image in images
        ]
        if found := [cover for cover in covers if cover and None not in covers]:
            del staying[images]
            tunes = {i.target.number for i in images} != {i.target.number for i in found}
            yield (
                f"{text} is redundant: {torch_list(found)} serves the same GPUs with the same "
                f"features{', though perhaps less well tuned' if tunes else ''}"
            )


def _covers(other: Image, image: Image, gpus: Sequence[int]) -> bool:
    # `a` has instructions beyond the listed features, and so do the GPUs that list none.
    features = certain_features([image])
    same_gpu = other.target.number == image.target.number
    if image.ptx or other.ptx or image.target.suffix == "a" or not (features or same_gpu):
        return False
    reaches = all(other.runs_on(gpu) for gpu in gpus if image.runs_on(gpu))
    return reaches and certain_features([other]) >= features


def _idle_ptx(arch_list: ArchList, loads: Sequence[Load]) -> Iterator[str]:
    newest = future_ptx(arch_list)
    for image in arch_list.images:
        number, suffix = image.target
        if not image.ptx or image == newest:
            continue
        if suffix:
            reach = "no newer GPU" if suffix == "a" else "no newer GPU outside its family"
            plain = Image(Target(number), ptx=True)
            yield f"{image} reaches {reach}" + ("" if newest else f"; for that, add {plain}")
        elif all(result.image != image for result in loads):
            yield f"{image} reaches no newer GPU: each gets machine code or later PTX; drop it"
