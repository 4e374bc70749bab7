"""The shortest list that gives some GPUs all their tensor-core features."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._rules.errors import ArchError, NotServedError
from .._rules.facts import FEATURES, GPUS
from .._rules.gpus import best_target, describe, gpu_features, last_toolkit
from .._rules.target import Image, Target, current_number, dotted, torch_list
from .._rules.toolkit import Toolkit, spell_version, toolkits_with
from .loading import in_order

_TENSOR_CORE = frozenset(name for name, feature in FEATURES.items() if feature.tensor_core)


def shortest_list(gpus: Iterable[int], toolkit: Toolkit) -> list[Image]:
    """A GPU on its own gets its `a` target. GPUs share an entry where none loses by it."""
    pending = sorted({current_number(gpu) for gpu in gpus})
    chosen = []
    while pending:
        # A target serves a GPU and some later ones, so the oldest is settled first.
        options = [target for target in toolkit.targets if _serves(target, pending[0], toolkit)]
        if not options:
            raise _refusal(pending[0], toolkit)
        reach = {t: [gpu for gpu in pending if _serves(t, gpu, toolkit)] for t in options}
        best = max(options, key=lambda t: (len(reach[t]), t.number, t.suffix == "a", t.suffix))
        chosen.append(Image(best))
        pending = [gpu for gpu in pending if gpu not in reach[best]]
    return chosen


def trade_off(images: Sequence[Image], gpus: Iterable[int], toolkit: Toolkit) -> str:
    """One line on what the other suffix would change; empty if there is no such choice."""
    choices = []
    for image in images:
        number, suffix = image.target
        family = Target(number, "f")
        served = [best_target(gpu) for gpu in sorted(set(gpus)) if image.runs_on(gpu)]
        specific = [target for target in map(toolkit.find, served) if target]
        if suffix == "f" and specific:
            gained = frozenset().union(*map(toolkit.features, specific)) - toolkit.features(family)
            gain = f" (adds {', '.join(in_order(gained))})" if gained else ""
            choices.append(f"{torch_list(map(Image, specific))} for {family}{gain}")
        elif suffix == "a" and family in toolkit.targets:
            lost = toolkit.features(image.target) - toolkit.features(family)
            loss = f" (loses {', '.join(in_order(lost))})" if lost else ""
            choices.append(f"{family} for {image.target}{loss}")
    rule = "a has every instruction of one GPU; f has those that later GPUs of its family share"
    if choices:
        return f"{rule}. You could write {', or '.join(choices)}."
    if any(image.target.suffix for image in images):
        return f"{rule}. CUDA {toolkit.release} offers no such choice for these GPUs."
    return ""


def _serves(target: Target, gpu: int, toolkit: Toolkit) -> bool:
    own = toolkit.find(best_target(gpu))
    if target == own:
        return True
    if not Image(target).runs_on(gpu) or (own is None and gpu not in GPUS):
        return False
    wanted = (toolkit.features(own) if own else gpu_features(gpu)) & _TENSOR_CORE
    # GPUs before Ampere list no features, yet differ in them: each keeps its own target.
    return bool(wanted) and toolkit.features(target) >= wanted


def _refusal(gpu: int, toolkit: Toolkit) -> ArchError:
    versions, last = toolkits_with(best_target(gpu)), last_toolkit(gpu)
    if not versions and not last:
        advice = ", or name a newer nvcc with --nvcc" if gpu > min(toolkit.targets).number else ""
        return ArchError(
            f"{dotted(gpu)} is not a GPU that {toolkit} or archflags knows; "
            f"check the capability{advice}"
        )
    needed = f"{spell_version(last or versions[0])} or {'earlier' if last else 'later'}"
    return NotServedError(f"{toolkit} has no target for {describe(gpu)}; use CUDA {needed}")
