"""Timing of whole processes, which the helper's benchmarks share."""

import os
import resource
import subprocess
import time
from functools import partial
from pathlib import Path

from archflags_nvfp4._benchmark.turns import Time, print_table, sample_in_turns

ROOT = Path(__file__).resolve().parent.parent


def output(command: list[str]) -> str:
    """Run a command once. In a checkout this writes the bytecode that an installed package has."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.check_output(command, cwd=ROOT, text=True)


def timed(command: list[str]) -> tuple[float, float]:
    """Wall and processor milliseconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, cwd=ROOT, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1e3 * wall, 1e3 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def compare(commands: dict[str, list[str]], repeats: int) -> None:
    """Run our command and its peer in turns, and print their times."""
    samples = sample_in_turns({name: partial(timed, c) for name, c in commands.items()}, repeats)
    rows = []
    for name, pairs in samples.items():
        walls, cpus = zip(*pairs, strict=True)
        rows.append((f"`{name}`", {"CPU time, ms": Time.of(cpus), "Wall time, ms": Time.of(walls)}))
    (_, ours), (_, theirs) = rows
    ratios = {kind: f"{theirs[kind].median / ours[kind].median:.0f}" for kind in ours}
    print_table("Command", [*rows, ("Ratio", ratios)])
