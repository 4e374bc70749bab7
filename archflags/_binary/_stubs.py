"""What a function does, and from that whether a kernel is a stub. See docs/binary-format.md."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple, TypeVar


class Does(enum.IntFlag):
    NOTHING = 0
    WORK = enum.auto()  # writes outside its block, or does something that we do not know
    WATCH = enum.auto()  # reads global memory or a clock, or sleeps
    STAGE = enum.auto()  # fills shared memory
    MMA_SYNC = enum.auto()
    WGMMA = enum.auto()
    TCGEN05 = enum.auto()
    NVFP4_MMA_SYNC = enum.auto()
    EXIT = enum.auto()
    PRINT = enum.auto()
    ASSERT = enum.auto()
    TRAP = enum.auto()
    TRAP_MIDWAY = enum.auto()  # the code after a trap can be reached only through that trap


# The tensor-core instructions that need a suffix, under the names of their features.
FEATURES = {Does.WGMMA: "wgmma", Does.TCGEN05: "tcgen05", Does.NVFP4_MMA_SYNC: "nvfp4_mma_sync"}
MMA = Does.MMA_SYNC | Does.WGMMA | Does.TCGEN05 | Does.NVFP4_MMA_SYNC
ABORT = Does.TRAP | Does.ASSERT
NO_MMA = "it traps where its tensor-core instruction should be"
_RUNTIME = {"vprintf": Does.PRINT, "__assertfail": Does.ASSERT}
_VERBS = {Does.PRINT: "prints", Does.ASSERT: "asserts", Does.TRAP: "traps"}
_Key = TypeVar("_Key", bound=Hashable)


class Function(NamedTuple):
    does: Does
    calls: Collection[Hashable] = ()  # the keys of other functions, or the names of external ones


def with_callees(functions: Mapping[_Key, Function]) -> dict[_Key, Does]:
    """What each function does, itself or through the functions that it calls."""
    does = {key: function.does for key, function in functions.items()}
    callers = defaultdict(list)
    for key, function in functions.items():
        for callee in function.calls:
            if callee in functions:
                callers[callee].append(key)
            else:
                does[key] |= _RUNTIME.get(str(callee), Does.WORK)
    pending = list(does)
    while pending:  # a function comes back only when it gains a flag, so this is linear
        key = pending.pop()
        for caller in callers.get(key, ()):
            if does[caller] | does[key] != does[caller]:
                does[caller] |= does[key]
                pending.append(caller)
    return does


def why_stub(does: Does, mma_elsewhere: bool) -> str:
    """The reason that a kernel cannot do its work, or "".

    `mma_elsewhere`: in another image the same kernel has an MMA, and neither traps nor asserts.
    """
    if does & MMA:
        return ""
    if does & Does.WORK:
        return NO_MMA if does & Does.TRAP_MIDWAY or (mma_elsewhere and does & ABORT) else ""
    if does & Does.STAGE and does & ABORT:
        return NO_MMA
    # A kernel that waits for a flag, or checks its input, rightly writes nothing.
    if does & Does.WATCH and does & Does.EXIT and not does & Does.TRAP_MIDWAY:
        return NO_MMA if mma_elsewhere and does & ABORT else ""
    verbs = [verb for flag, verb in _VERBS.items() if does & flag]
    return f"it only {' and '.join(verbs) or 'exits'}"
