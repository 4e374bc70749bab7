"""Fit a resolved list to one source file, by what the source requires or is written for.

Each entry is fitted on its own and the results are united, so adding an entry never takes a kernel
away from a GPU.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .errors import ArchError
from .facts import FEATURES, FIRST_GPU_WITH_F
from .parse import ArchList, closest, parse, refusal, split_words
from .target import Image, Target, merge_images, shares_machine_code, sort_images, torch_list
from .toolkit import Toolkit, recorded_toolkit

Words = str | Iterable[str]


class Needs(NamedTuple):
    """What a source declares: features that must all hold, and its targets, best first."""

    requires: tuple[str, ...] = ()
    archs: tuple[Target, ...] = ()

    @classmethod
    def read(cls, requires: Words | None = (), archs: Words | None = None) -> Needs:
        return cls(_read_features(_join(requires)), _read_archs(_join(archs)))


class Fit(NamedTuple):
    """The images of one source. With none, `reason` says why it is left out."""

    images: tuple[Image, ...]
    notices: tuple[str, ...] = ()
    reason: str = ""


def fit_to_source(arch_list: ArchList, toolkit: Toolkit, needs: Needs) -> Fit:
    if needs == Needs():
        return Fit(arch_list.images)
    choose = _by_archs if needs.archs else _by_features
    if needs.archs:
        why = f"the source is written for {' '.join(map(str, needs.archs))}"
    else:
        why = f"the source requires {', '.join(needs.requires)}"
    images: list[Image] = []
    notices = []
    for asked in _requests(arch_list):
        chosen = sort_images(choose(asked, toolkit, needs))
        if chosen and chosen != asked:
            notices.append(f"{torch_list(asked)} is built as {torch_list(chosen)}: {why}")
        images += chosen
    if not images:
        return Fit((), (), _why_left_out(arch_list, toolkit, needs))
    merged = merge_images(images)
    notices += [
        f"{image.target} is built as {image.target}f: nvcc refuses the two together"
        for image in sort_images(images)
        if image not in merged and image in arch_list.images
    ]
    return Fit(merged, tuple(notices))


def serving_targets(toolkit: Toolkit, needs: Needs) -> tuple[Target, ...]:
    """A short list of targets that gives the source to every GPU that can have it."""
    candidates = [found for target in needs.archs if (found := toolkit.find(target))] or [
        image.target
        for image in sort_images(map(Image, toolkit.targets))
        if not needs.archs and toolkit.features(image.target).issuperset(needs.requires)
    ]
    chosen: list[Target] = []
    for target in candidates:
        if not any(Image(earlier).runs_on(target.number) for earlier in chosen):
            chosen.append(target)
    return tuple(chosen)


def _requests(arch_list: ArchList) -> list[tuple[Image, ...]]:
    """The images that each entry asks for. Each member of a name counts as an entry."""
    requests: dict[tuple[Image, ...], None] = {}
    for entry in dict.fromkeys(entry.images for entry in arch_list.entries):
        for image in entry:
            requests[tuple(other for other in entry if other.target == image.target)] = None
    return list(requests)


def _named_gpus(target: Target, toolkit: Toolkit) -> list[int]:
    if target.suffix == "a" or target.number < FIRST_GPU_WITH_F:
        return [target.number]
    return sorted(
        {t.number for t in toolkit.targets if shares_machine_code(target.number, t.number)}
    )


def _by_features(asked: tuple[Image, ...], toolkit: Toolkit, needs: Needs) -> Iterator[Image]:
    def serves(target: Target) -> bool:
        return target in toolkit.targets and toolkit.features(target).issuperset(needs.requires)

    target = asked[0].target
    only_ptx = all(image.ptx for image in asked)
    family = Target(target.number, "f")
    if serves(target):
        yield from asked
    elif serves(family):
        yield Image(family, only_ptx)
    else:
        specific = (Target(gpu, "a") for gpu in _named_gpus(target, toolkit))
        yield from (Image(raised, only_ptx) for raised in specific if serves(raised))


def _by_archs(asked: tuple[Image, ...], toolkit: Toolkit, needs: Needs) -> Iterator[Image]:
    target = asked[0].target
    only_ptx = all(image.ptx for image in asked)
    known = [found for written in needs.archs if (found := toolkit.find(written))]
    for gpu in _named_gpus(target, toolkit):
        chosen = next((written for written in known if Image(written).runs_on(gpu)), None)
        if chosen is None:
            continue
        lacking = [name for name in needs.requires if name not in toolkit.features(chosen)]
        if lacking:
            raise ArchError(
                f"archs chooses {chosen}, which lacks the required {', '.join(lacking)}; "
                "correct one of the two declarations"
            )
        keep_ptx = asked[-1].ptx and (chosen == target or not (chosen.suffix or target.suffix))
        if keep_ptx and not toolkit.features(target).issuperset(needs.requires):
            keep_ptx = False
        if keep_ptx:
            yield Image(target, ptx=True)
        if not (only_ptx and keep_ptx):
            yield Image(chosen, only_ptx)


def _why_left_out(arch_list: ArchList, toolkit: Toolkit, needs: Needs) -> str:
    if needs.archs:
        reason = f"it is written for {' '.join(map(str, needs.archs))}, and {arch_list} names none"
        reason += " of their GPUs"
    else:
        reason = f"it requires {' and '.join(needs.requires)}, which no entry of {arch_list} has"
    if targets := serving_targets(toolkit, needs):
        return f"{reason}; add {' or '.join(map(str, targets))}"
    if serving_targets(recorded_toolkit(), needs):
        return f"{reason}; it needs a newer toolkit than CUDA {toolkit.release}"
    return f"{reason}; no known target would serve it"


def _join(words: object) -> str:
    if isinstance(words, ArchList):
        return words.text  # its images are sorted, which would lose the order of preference
    if isinstance(words, str) or not isinstance(words, Iterable):
        return "" if words is None else str(words)
    return " ".join(map(str, words))


def _read_features(text: str) -> tuple[str, ...]:
    names = dict.fromkeys(word.lower() for word, _ in split_words(text))
    for name in names:
        if name not in FEATURES:
            guess = closest(name, list(FEATURES))
            advice = f"did you mean {guess}? " if guess else ""
            raise ArchError(f"unknown feature {name[:40]!r}; {advice}known: {', '.join(FEATURES)}")
    return tuple(names)


def _read_archs(text: str) -> tuple[Target, ...]:
    archs = parse(text, origin="archs")
    for entry in archs.entries:
        if entry.name or entry.images[-1].ptx:
            reason = (
                "is not a single target; archs takes targets such as 10.0f, with no PTX or name"
            )
            raise refusal(text, archs.origin, entry, reason)
    return tuple(dict.fromkeys(entry.images[0].target for entry in archs.entries))
