"""Fit a resolved list to one source file, by its declaration.

Each entry is fitted on its own and the results are united, so adding an entry never takes a kernel
away from a GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from .declaration import Needs, Written, spell
from .errors import ArchError
from .facts import FIRST_GPU_WITH_F, GPUS, TOOLKITS
from .parse import ArchList, requests
from .target import (
    Image,
    Target,
    current_number,
    dotted,
    merge_images,
    shares_machine_code,
    sort_images,
    torch_list,
)
from .toolkit import Toolkit, recorded_toolkit, spell_version

Images = tuple[Image, ...]

_LATER_GPU = 990  # of a family that does not exist yet


class Fit(NamedTuple):
    """The images of one source. With none, `reason` says why it is left out."""

    images: Images
    notices: tuple[str, ...] = ()
    reason: str = ""


def fit_to_source(arch_list: ArchList, toolkit: Toolkit, needs: Needs) -> Fit:
    if needs == Needs():
        return Fit(arch_list.images)
    fitted = {asked: fit_request(asked, toolkit, needs) for asked in requests(arch_list.entries)}
    images = [image for chosen in fitted.values() for image in chosen]
    if not images:
        return Fit((), (), _why_left_out(arch_list, toolkit, needs))
    notices = [
        f"{torch_list(asked)} is built as {torch_list(chosen)}: "
        + _why_changed(asked, chosen, images, toolkit, needs)
        for asked, chosen in fitted.items()
        if chosen and chosen != asked
    ]
    merged = merge_images(images)
    notices += merge_notices(set(images).intersection(arch_list.images), merged)
    notices += _never_chosen(toolkit, needs)
    return Fit(merged, tuple(notices))


def fit_request(asked: Images, toolkit: Toolkit, needs: Needs) -> Images:
    """What one entry, or one member of a name, gives the source."""
    if _is_too_old(toolkit, needs) or not needs.admits(asked[0].target.number):
        return ()
    choose = _by_archs if needs.archs else _by_features
    return sort_images(choose(_preferred(asked, toolkit, needs), toolkit, needs))


def merge_notices(images: Iterable[Image], merged: Images) -> list[str]:
    return [
        f"{image.target} is built as {image.target}f: nvcc refuses the two together"
        for image in sort_images(images)
        if image not in merged
    ]


def serving_targets(toolkit: Toolkit, needs: Needs) -> tuple[Target, ...]:
    """A short list of targets that gives the source to every GPU that can have it."""
    if _is_too_old(toolkit, needs):
        return ()
    written = _available(toolkit, needs)

    def serves(target: Target) -> bool:
        if needs.archs:
            return _pick(written, target.number) is not None
        return toolkit.features(target).issuperset(needs.requires)

    if needs.archs and not needs.gpus:
        candidates = [each.target for each in written]
    else:
        targets = (image.target for image in sort_images(map(Image, toolkit.targets)))
        candidates = [each for each in targets if needs.admits(each.number) and serves(each)]
    chosen: list[Target] = []
    for target in candidates:
        if not any(Image(earlier).runs_on(target.number) for earlier in chosen):
            chosen.append(target)
    return tuple(chosen)


def could_serve(toolkits: Iterable[Toolkit], needs: Needs) -> Callable[[int], bool]:
    """Whether adding a GPU to the list would give it the source, with one of these toolkits."""
    images = set()
    for toolkit in toolkits:
        if targets := serving_targets(toolkit, needs._replace(gpus=())):
            # A GPU newer than every toolkit is expected to keep the plain features of older ones.
            images |= {Image(target, ptx=not needs.archs) for target in targets}
            images |= {Image(*written) for written in _available(toolkit, needs) if written.ptx}
    return lambda gpu: needs.admits(gpu) and any(image.runs_on(gpu) for image in images)


def jit_image(gpu: int, toolkit: Toolkit, needs: Needs) -> Image | None:
    """The one image to compile for this very GPU: by `archs`, or else the most capable."""
    if not needs.archs:
        loading = (target for target in toolkit.targets if Image(target, ptx=True).runs_on(gpu))
        suited = (t for t in loading if toolkit.features(t).issuperset(needs.requires))
        needs = Needs(needs.requires, tuple(Written(t, not t.suffix) for t in suited), nearest=True)
    return next(_by_archs((Image(Target(gpu, "a")),), toolkit, needs), None)


def _is_too_old(toolkit: Toolkit, needs: Needs) -> bool:
    return needs.min_cuda is not None and toolkit.version < needs.min_cuda


def _preferred(asked: Images, toolkit: Toolkit, needs: Needs) -> Images:
    number = asked[0].target.number
    for (wanted, suffix), with_ptx in needs.prefer:
        target = Target(number, suffix)
        if current_number(wanted or number) == current_number(number) and target in toolkit.targets:
            return sort_images(
                image if image.target.suffix or image.ptx > with_ptx else Image(target, image.ptx)
                for image in asked
            )
    return asked


def _own_target(asked: Images) -> Target:
    """An entry's PTX may be plain beside its `f` or `a` machine code."""
    return max((image.target for image in asked), key=lambda target: target.rank)


def _named_gpus(target: Target, toolkit: Toolkit) -> list[int]:
    if target.suffix == "a" or target.number < FIRST_GPU_WITH_F:
        return [target.number]
    return sorted(
        {t.number for t in toolkit.targets if shares_machine_code(target.number, t.number)}
    )


def _by_features(asked: Images, toolkit: Toolkit, needs: Needs) -> Iterator[Image]:
    def serves(target: Target) -> bool:
        return target in toolkit.targets and toolkit.features(target).issuperset(needs.requires)

    target = _own_target(asked)
    only_ptx = all(image.ptx for image in asked)
    family = Target(target.number, "f")
    if serves(target):
        yield from (image for image in asked if serves(image.target))
    elif serves(family):
        yield Image(family, only_ptx)
    else:
        specific = (Target(gpu, "a") for gpu in _named_gpus(target, toolkit))
        yield from (Image(raised, only_ptx) for raised in specific if serves(raised))


def _available(toolkit: Toolkit, needs: Needs) -> list[Written]:
    """The `archs` that the toolkit has, best first."""
    known = [Written(found, ptx) for target, ptx in needs.archs if (found := toolkit.find(target))]
    return sorted(known, key=lambda w: (w.target.rank, w.ptx))[::-1] if needs.nearest else known


def _pick(written: Sequence[Written], gpu: int) -> Written | None:
    """The first whose machine code loads on the GPU, or else the first whose PTX does."""
    native = (each for each in written if Image(each.target).runs_on(gpu))
    return next(native, None) or next((each for each in written if Image(*each).runs_on(gpu)), None)


def _by_archs(asked: Images, toolkit: Toolkit, needs: Needs) -> Iterator[Image]:
    """Machine code comes before its PTX."""
    own = _own_target(asked)
    only_ptx = all(image.ptx for image in asked)
    written = _available(toolkit, needs)
    shared = _pick(written, own.number) if needs.nearest else None
    for gpu in _named_gpus(own, toolkit):
        choice = shared if shared and Image(shared.target).runs_on(gpu) else _pick(written, gpu)
        if choice is None:
            continue
        chosen = choice.target
        lacking = [name for name in needs.requires if name not in toolkit.features(chosen)]
        if lacking:
            raise ArchError(
                f"archs chooses {chosen}, which lacks the required {', '.join(lacking)}; "
                "correct one of the two declarations"
            )
        if Image(chosen).runs_on(gpu):
            kept_ptx = [
                Image(target, ptx=True)
                for target, ptx in asked
                if ptx
                and (chosen == target or not (chosen.suffix or target.suffix))
                and toolkit.features(target).issuperset(needs.requires)
            ]
            if not (only_ptx and kept_ptx):
                yield Image(chosen, only_ptx)
            yield from kept_ptx
        if choice.ptx:
            yield Image(chosen, ptx=True)


def _never_chosen(toolkit: Toolkit, needs: Needs) -> Iterator[str]:
    """Lists that were written oldest first, as most projects' are, need `nearest`."""
    targets = [each.target for each in _available(toolkit, needs)]
    beaten: dict[Target, list[Target]] = {}
    for index, target in enumerate(targets):
        lower = (each for each in targets[:index] if each.rank[0] < target.rank[0])
        if winner := next((each for each in lower if Image(each).runs_on(target.number)), None):
            beaten.setdefault(winner, []).append(target)
    for winner, losers in beaten.items():
        yield (
            f"archs never builds machine code for {spell(losers)}, because {winner} stands first "
            "and loads there too; set nearest, or put the highest first"
        )


def _why_changed(
    asked: Images, chosen: Images, built: Sequence[Image], toolkit: Toolkit, needs: Needs
) -> str:
    preferred = _preferred(asked, toolkit, needs)
    reasons = []
    if preferred != asked:
        reasons.append(f"prefers {spell(needs.prefer)}")
    if chosen != preferred and needs.archs:
        reasons.append(f"is written for {spell(needs.archs)}")
    elif chosen != preferred:
        reasons.append(f"requires {', '.join(needs.requires)}")
    why = f"the source {' and '.join(reasons)}"
    if preferred == asked:
        return why
    unpreferred = fit_request(asked, toolkit, needs._replace(prefer=()))
    gpus = {*GPUS, *(target.number for target in toolkit.targets), _LATER_GPU}
    losses: dict[str, list[str]] = {}
    for gpu in sorted(set(map(current_number, gpus))):
        if (left := _best_kind(built, gpu)) < _best_kind(unpreferred, gpu):
            name = "later GPUs" if gpu == _LATER_GPU else dotted(gpu)
            losses.setdefault("only PTX" if left else "no code", []).append(name)
    return why + "".join(f"; that leaves {kind} for {', '.join(of)}" for kind, of in losses.items())


def _best_kind(images: Iterable[Image], gpu: int) -> int:
    """2 if the GPU gets machine code, 1 if it gets PTX, and else 0."""
    return max((2 - image.ptx for image in images if image.runs_on(gpu)), default=0)


def _why_left_out(arch_list: ArchList, toolkit: Toolkit, needs: Needs) -> str:
    if needs.min_cuda and _is_too_old(toolkit, needs):
        return f"it needs CUDA {spell_version(needs.min_cuda)} or later, not {toolkit.release}"
    admitted = [image for image in arch_list.images if needs.admits(image.target.number)]
    left = torch_list(admitted)
    if not admitted:
        reason = f"it is for the GPUs {spell(needs.gpus)}, and {arch_list} has no such entry"
    elif needs.archs:
        reason = f"it is written for {spell(needs.archs)}, and {left} names none of their GPUs"
    else:
        reason = f"it requires {' and '.join(needs.requires)}, which no entry of {left} has"
    if admitted and needs.gpus:
        reason += f" (gpus is {spell(needs.gpus)})"
    if needs.prefer and fit_to_source(arch_list, toolkit, needs._replace(prefer=())).images:
        reason += f" once prefer={spell(needs.prefer)} has narrowed it"
    return f"{reason}; {_remedy(toolkit, needs)}"


def _remedy(toolkit: Toolkit, needs: Needs) -> str:
    """What would get a source built that is left out."""
    if targets := serving_targets(toolkit, needs):
        return f"add {' or '.join(map(str, targets))}"
    for version in reversed(TOOLKITS):
        if serving_targets(recorded_toolkit(version), needs):
            age = "a newer" if version > toolkit.version else "an older"
            return f"it needs {age} toolkit than CUDA {toolkit.release}"
    return "no known target would serve it"
