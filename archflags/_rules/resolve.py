"""Fit a list to a toolkit: every entry is kept as typed, changed with a notice or refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from . import facts
from .errors import ArchError
from .parse import ArchList, Entry, refusal, split_words
from .target import Image, Target, current_number, dotted, sort_images, torch_list
from .toolkit import Toolkit, spell_version, toolkits_with

UNSUPPORTED_MODES = ("error", "drop")


def read_unsupported(text: str, origin: str = "ARCHFLAGS_UNSUPPORTED") -> str:
    """One of UNSUPPORTED_MODES, from loosely typed text. No text means "error"."""
    mode = " ".join(word for word, _ in split_words(str(text))).lower() or "error"
    if mode not in UNSUPPORTED_MODES:
        raise ArchError(f"{origin} is {mode[:40]!r}; use error or drop")
    return mode


def read_ptx(text: str, origin: str = "ptx") -> bool:
    """Whether loosely typed text asks for the newest PTX. No text does not."""
    mode = " ".join(word for word, _ in split_words(str(text))).lower()
    if mode not in ("", "newest"):
        raise ArchError(f"{origin} is {mode[:40]!r}; use newest, or leave it out")
    return bool(mode)


def fit_to_toolkit(
    arch_list: ArchList,
    toolkit: Toolkit,
    gpus: Callable[[], Sequence[int]] = tuple,
    unsupported: str = "error",
) -> ArchList:
    """The list as `toolkit` builds it, never empty. `gpus` is called only for `native`."""
    text, origin = arch_list.text, arch_list.origin
    notices = [*toolkit.notices, *arch_list.notices]
    entries = []
    for entry in arch_list.entries:
        wanted = entry.images or _expand_keyword(entry, toolkit, gpus)
        if not wanted:
            reason = (
                "needs a GPU, and none is visible; name the targets, such as 9.0a, or use common"
            )
            raise refusal(text, origin, entry, reason)
        images = _keep_known(entry, wanted, toolkit, notices)
        if not images:
            reason = _why_missing(entry, wanted[0].target, toolkit)
            if unsupported == "error":
                remedy = "Change the list or the toolkit, or set ARCHFLAGS_UNSUPPORTED=drop."
                raise ArchError(f"{refusal(text, origin, entry, reason)}\n  {remedy}")
            notices.append(f"dropped {entry.text}, which {reason}")
        entries.append(entry._replace(images=images))
    fitted = ArchList(text, origin, tuple(entry for entry in entries if entry.images))
    if not fitted:
        raise ArchError(
            "\n  ".join([f"nothing is left to build of the arch list from {origin}:", *notices])
        )
    notices += _combination_notices(fitted)
    return ArchList(text, origin, fitted.entries, tuple(dict.fromkeys(notices)))


def add_newest_ptx(resolved: ArchList, toolkit: Toolkit) -> ArchList:
    """The list with plain PTX for its highest number."""
    newest = max((image.target for image in resolved.images), key=lambda target: target.rank)
    ptx = Image(Target(newest.number), ptx=True)
    entries, notices = resolved.entries, []
    if ptx not in resolved.images:
        # An entry of its own would ask for nothing but PTX, which sources raise to their suffix.
        entries = tuple(
            entry._replace(images=sort_images([*entry.images, ptx]))
            if any(image.target.number == newest.number for image in entry.images)
            else entry
            for entry in entries
        )
        notices.append(f"{ptx} is added, as PTX for the newest entry")
    oldest = min(target.number for target in toolkit.targets)
    known = {*facts.GPUS, *(target.number for target in toolkit.targets)}
    below = {current_number(gpu) for gpu in known if gpu >= oldest and not ptx.runs_on(gpu)}
    images = resolved.images
    if bare := [gpu for gpu in sorted(below) if not any(image.runs_on(gpu) for image in images)]:
        notices.append(
            f"{ptx} reaches no older GPU, so there is nothing for {', '.join(map(dotted, bare))}"
        )
    every = tuple(dict.fromkeys([*resolved.notices, *notices]))
    return ArchList(resolved.text, resolved.origin, entries, every)


def _expand_keyword(
    entry: Entry, toolkit: Toolkit, gpus: Callable[[], Sequence[int]]
) -> tuple[Image, ...]:
    if entry.name == "native":
        return sort_images(
            Image(Target(gpu, "a" if gpu >= facts.FIRST_GPU_WITH_A else "")) for gpu in gpus()
        )
    numbers = sorted({target.number for target in toolkit.targets})
    majors = [number for number in numbers if number % 10 == 0 or number == numbers[0]]
    members = numbers if entry.name == "all" else majors
    return (*(Image(Target(number)) for number in members), Image(Target(majors[-1]), ptx=True))


def _keep_known(
    entry: Entry, wanted: tuple[Image, ...], toolkit: Toolkit, notices: list[str]
) -> tuple[Image, ...]:
    kept, missing = [], []
    for image in wanted:
        target = toolkit.find(image.target)
        if target is None:
            missing.append(image)
            continue
        if target != image.target:
            notices.append(
                f"{image.target} is built as {target}, "
                f"the name of the same GPU in CUDA {toolkit.release}"
            )
        kept.append(Image(target, image.ptx))
    if kept and missing:
        if any(image.ptx for image in missing):
            kept.append(Image(sort_images(kept)[-1].target, ptx=True))
        notices.append(
            f"{entry.text} is built as {torch_list(kept)}, because CUDA {toolkit.release} lacks "
            + ", ".join(dict.fromkeys(str(image.target) for image in missing))
        )
    return sort_images(kept)


def _why_missing(entry: Entry, target: Target, toolkit: Toolkit) -> str:
    reason = f"is not a target of {toolkit}"
    if entry.name:
        reason = f"means {target}, not a target of {toolkit}"
    versions = toolkits_with(target)
    if versions:
        first, last = spell_version(versions[0]), spell_version(versions[-1])
        if versions[-1] == facts.TOOLKITS[-1]:
            return f"{reason}; it needs CUDA {first} or later"
        return f"{reason}; CUDA {first} to {last} have it"
    number = dotted(target.number)
    if target.number in facts.GPUS:
        other = Target(target.number, "a")
        fixes = f"{number} or {other}" if toolkits_with(other) else number
        return f"{reason}; no toolkit has an '{target.suffix}' form of {number}: write {fixes}"
    if target.number < min(facts.GPUS):
        return f"{reason}; it needs a toolkit older than CUDA {spell_version(facts.TOOLKITS[0])}"
    if not target.suffix and 11 <= target.number // 10 <= toolkit.version[0] + 1:
        return f"{reason}; {number} looks like a CUDA version, but the list takes GPU capabilities"
    known = " ".join(dotted(number) for number in sorted({t.number for t in toolkit.targets}))
    return f"{reason}, which has {known}"


def _combination_notices(arch_list: ArchList) -> list[str]:
    asked = sort_images(image for entry in arch_list.entries for image in entry.images)
    built = arch_list.images
    notices = []
    for image in asked:
        target = image.target
        if image not in built:
            notices.append(
                f"{target} is built as {target}f: nvcc refuses the two together, "
                f"and {target}f runs on the same GPUs"
            )
        elif image.ptx and target.suffix:
            reach = "that GPU alone" if target.suffix == "a" else "that family alone"
            notices.append(
                f"the PTX of {target} loads on {reach} and reaches no newer family; "
                f"for that, add compute_{target.number}"
            )
    return notices
