"""Take each wait and fence out of each kernel in turn, and each waiver out of the race checks."""

import collections
import re

from tests.simulator.blackwell.workloads import WORKLOADS, Subject, rows
from tests.simulator.runtime import Waiver, kernel_names

# bar.warp.sync is not here, since the race checks take a warp for one agent.
SYNCHRONISATION = re.compile(
    r"\b(mbarrier(?=\.t\w+_wait)|bar\.sync|barrier\.cluster\.wait|cp\.async(?:\.bulk)?\.wait_group"
    r"|fence\.proxy\.\w+|fence\.mbarrier_init|tcgen05\.wait|griddepcontrol\.wait)"
    r"[\w.:]*\s*(?P<result>[%\w]*)[^;]*;"
)

STAGES = "at exit, for commits that come before the last one, which the epilogue waits for"
EARLIER = "at exit, for a stage that is released before another that is waited for"
OWN = "at exit, for arrivals of the block's own warps"
NEXT_FENCE = "a later fence also lies between the read and the next answer of launch control"
BIAS = "the barrier after the next tile's bias also comes before its stores"
TWICE = "two barriers follow the initialisations, and either does"
BARRIER = "a barrier of the block publishes the initialisations"

# What may be removed, one at a time, with no race: by a part of the kernel's name and by kind.
HARMLESS = {
    "2SmNvf4": {
        "mbarrier": [(5, STAGES), (2, EARLIER)],
        "fence.proxy.async": [(1, NEXT_FENCE)],
        "bar.sync": [(1, BIAS)],
        "fence.mbarrier_init": [(6, "waived; ptxas makes a NOP of it")],
    },
    "KernelTmaWarpSpecialized1SmNvf4": {
        "mbarrier": [(5, STAGES), (1, EARLIER), (4, OWN)],
        "fence.proxy.async": [(2, NEXT_FENCE)],
        "bar.sync": [(1, BIAS), (2, TWICE)],
        "fence.mbarrier_init": [(6, BARRIER)],
    },
    "KernelPtrArrayTmaWarpSpecialized1SmNvf4": {
        "mbarrier": [(5, STAGES), (1, EARLIER), (10, OWN), (1, "it orders loads only for speed")],
        "fence.proxy.async": [(7, "no asynchronous operation touches what these guard")],
        "bar.sync": [(2, TWICE)],
        "fence.mbarrier_init": [(5, BARRIER)],
    },
    "tma_kernel": {"fence.mbarrier_init": [(1, BARRIER)]},
    "BlockScaledMath": {
        "bar.sync": [(1, "the output's first pass overwrites a stage that is no longer read")],
    },
}


def without(ptx, site):
    """An mbarrier wait always passes, and the rest do nothing, under whatever guard they had."""
    instead = f"setp.eq.u32 {site['result']}, 0, 0;" if site[1] == "mbarrier" else "mov.b32 _, 0;"
    return ptx[: site.start()] + instead + ptx[site.end() :]


def allowed(kernel, kind):
    tables = [table for part, table in HARMLESS.items() if part in kernel]
    return sum(count for table in tables for count, _ in table.get(kind, []))


@rows(*WORKLOADS)
def test_every_wait_and_fence_is_missed_unless_it_is_harmless(simulated, op, variant):
    subject = Subject(simulated, op, variant)
    failed, survivors = 0, collections.defaultdict(list)
    for site in SYNCHRONISATION.finditer(subject.ptx):
        before = subject.ptx[: site.start()]
        line = before.count("\n") + 1
        assert subject.reaching(line), f"no workload executes line {line}: {site[0]}"
        if subject.failure(without(subject.ptx, site), subject.reaching(line)):
            failed += 1
        else:
            survivors[kernel_names(before)[-1], site[1]].append(line)
    simulated.notes.append(
        f"{op}:{variant}: {failed} mutants fail, and {sum(map(len, survivors.values()))} do not"
    )
    assert {key: lines for key, lines in survivors.items() if len(lines) > allowed(*key)} == {}
    assert failed >= 15


WITHOUT_WAIVER = {
    Waiver.TCGEN05_FENCES: "no tcgen05.fence::after_thread_sync",
    Waiver.COPY_AFTER_MMA: "race in tensor memory .* this write after",
    Waiver.LOAD_BEFORE_DEALLOC: "this deallocation after the read",
    Waiver.STORE_FROM_EVERY_LANE: "two lanes store the same box",
    Waiver.STORE_AT_EXIT: "the block's exit after the read",
    Waiver.INIT_FENCE: "this update after the write",
    Waiver.REMOTE_ARRIVAL_SCOPE: "needs the scope .cluster",
}


@rows("gemm:sm100")
def test_cutlass_needs_each_waiver(simulated, op, variant):
    subject = Subject(simulated, op, variant)
    for waiver, message in WITHOUT_WAIVER.items():
        simulated.simulator.settings.waivers = sum(Waiver) - waiver
        assert re.search(message, subject.failure(subject.ptx, subject.runs) or ""), waiver.name
