"""What `inspect` prints for people."""

from __future__ import annotations

import os
from collections import Counter
from typing import TYPE_CHECKING

from .._diagnose.inspection import Inspection
from .._diagnose.inventory import Group, Inventory
from .._rules.gpus import describe
from ._output import print_table, printable

if TYPE_CHECKING:
    from .._diagnose.expectations import Expectation
    from .._diagnose.kernels import Kernels
    from .._diagnose.verdicts import GpuVerdict

# With these a verdict and its kernels fit one screen.
_LIBRARY_ROWS, _KERNEL_ROWS, _NAME_WIDTH = 12, 28, 76


def print_inspection(path: str, found: Inspection, match: str | None) -> None:
    plural = "" if found.inventory.units == 1 else "s"
    print(f"{printable(path)}: {found.inventory.units} translation unit{plural}")
    if not found.kernels:
        _print_inventory(path, found.inventory)
        print(end="\n" if found.unused else "")
        for image, tally in found.unused.items():
            print(
                f"note: no known GPU takes {image} in {tally.count} of these, since each has a "
                f"better image: {tally.bytes:,} bytes"
            )
    for index, verdict in enumerate(found.verdicts):
        _print_verdict(verdict, with_libraries=match is None)
        if found.kernels:
            _print_kernels(found.kernels[index], found.labels, match)
    if found.expectations:
        _print_expectations(found.expectations)


def _print_inventory(path: str, inventory: Inventory) -> None:
    print()
    rows = [(name, tally.count, f"{tally.bytes:,}") for name, tally in inventory.tallies.items()]
    print_table([("image", "count", "bytes"), *rows], right=(1, 2))
    print()
    several = any(file != path for group in inventory.groups for file in group.files)
    header = ("group", "units", "images", "in" if several else "")
    groups = [
        (index, group.units, _images(group), _files(group) if several else "")
        for index, group in enumerate(inventory.groups, 1)
    ]
    print_table([header, *groups], right=(0, 1))


def _images(group: Group) -> str:
    if group.leftover:
        return f"{' '.join(group.names)} (relocatable)"
    relink = f" (relinks from {' '.join(map(str, group.relink))})" if group.relink else ""
    return " ".join(group.names) + relink


def _files(group: Group) -> str:
    more = f" and {group.file_count - 1} more" if group.file_count > 1 else ""
    return os.path.basename(group.files[0]) + more


def _print_verdict(verdict: GpuVerdict, with_libraries: bool) -> None:
    from .._diagnose.computer import spell_driver
    from .._diagnose.library_verdict import GENERAL_FAILS

    print(f"\nGPU {describe(verdict.gpu)}: {verdict.word}, {printable(verdict.reason)}")
    if with_libraries and len(verdict.used) + len(verdict.passed_over) > 1:
        rows = [
            ("", each.library.name, each.word, each.obstacle.reason.removeprefix(GENERAL_FAILS))
            if each.obstacle
            else ("", each.library.name, each.word, "; ".join(filter(None, (each.gets, each.gap))))
            for each in sorted(verdict.used, key=lambda each: each.word == "yes")
        ]
        print_table(rows[:_LIBRARY_ROWS])
        if len(rows) > _LIBRARY_ROWS:
            print(f"  and {len(rows) - _LIBRARY_ROWS} more libraries, which --json lists")
    elif with_libraries:
        for gap in verdict.gaps:
            print(f"gap: {printable(gap)}")
    for text in verdict.depends:
        print(f"depends: {printable(text)}")
    for index, need in enumerate(verdict.needs):
        scope = "for all of it, " if index else ""
        print(f"needs: {scope}a driver for {spell_driver(need.release)} or later, as {need.why}")
    majors = {each.library.host.cudart for each in verdict.used if each.ok}
    for major in sorted(filter(None, majors)):
        print(f"needs: libcudart.so.{major}, of CUDA {major}")
    if verdict.fix:
        print(f"fix: {verdict.fix}")


def _print_kernels(kernels: Kernels, labels: dict[str, str], match: str | None) -> None:
    from .._diagnose.kernels import STATES, matched_words

    totals = ", ".join(f"{len(kernels.names(state)):,} {state}" for state in reversed(STATES))
    scope = f" with {printable(' or '.join(matched_words(match)))}" if match else ""
    print(f"\nkernels{scope}: {totals}")
    counts = Counter((fate.state, labels[fate.name], fate.detail) for fate in kernels.fates)
    by_state = [[row for row in counts.most_common() if row[0][0] == state] for state in STATES]
    # The states share the rows, and one that has few leaves more to the others.
    each = _KERNEL_ROWS
    while sum(min(len(groups), each) for groups in by_state) > _KERNEL_ROWS:
        each -= 1
    rows: list[tuple[object, ...]] = []
    for groups in by_state:
        for (state, label, detail), count in groups[:each]:
            fits = len(label) <= _NAME_WIDTH
            rows.append((state, count, label if fits else f"...{label[3 - _NAME_WIDTH :]}", detail))
        if rest := groups[each:]:
            more = f"and {len(rest)} more: narrow with --match, or see --json"
            rows.append((groups[0][0][0], sum(count for _, count in rest), more, ""))
    if rows:
        print_table(rows, right=(1,))


def _print_expectations(expectations: list[Expectation]) -> None:
    from .._diagnose.expectations import rebuild_with

    print()
    print_table(
        [("expected", "result", ""), *((e.image, e.status, e.reason) for e in expectations)]
    )
    if lost := [expectation.image for expectation in expectations if not expectation.ok]:
        print(f"fix: {rebuild_with(lost)}")
