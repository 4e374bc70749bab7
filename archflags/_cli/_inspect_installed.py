"""`archflags inspect --installed`: a line for each installed package that has GPU code."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from .. import _machine
from .._binary import BinaryError, read_package_units
from .._diagnose.computer import Computer
from .._diagnose.inspection import Inspection
from .._rules.gpus import describe
from .._rules.target import torch_list
from ._inspect_json import verdict_json
from ._output import print_json, print_table
from ._progress import with_progress


class _Package(NamedTuple):
    name: str
    version: str
    found: Inspection | None
    error: str = ""


def run_installed(args: argparse.Namespace, computers: Sequence[Computer]) -> int:
    packages = []
    for name, version in _machine.installed_distributions().items():
        try:
            units = with_progress(read_package_units(name) or ())
            found = Inspection(units, computers, strict=args.strict)
        except BinaryError as error:  # one damaged package must not hide the others
            packages.append(_Package(name, version, None, str(error)))
        else:
            packages += [_Package(name, version, found)] * bool(found.inventory.loadable)
    verdicts = [verdict for each in packages if each.found for verdict in each.found.verdicts]
    ok = all(each.found for each in packages) and all(each.word != "no" for each in verdicts)
    if args.json:
        print_json({"ok": ok, "packages": list(map(_as_json, packages))})
    elif not packages:
        print("No installed package has GPU code in a fat binary.")
    else:
        _print_tables(packages, computers)
    return 0 if ok else 1


def _as_json(package: _Package) -> dict[str, object]:
    found = package.found
    return {
        "name": package.name,
        "version": package.version,
        "ok": bool(found and found.ok),
        "error": package.error or None,
        "images": list(found.inventory.tallies) if found else [],
        "gpus": list(map(verdict_json, found.verdicts)) if found else [],
    }


def _print_tables(packages: list[_Package], computers: Sequence[Computer]) -> None:
    if not computers:
        print("No GPU is visible; name one with --gpu for verdicts.")
        print_table([(p.name, p.version, p.error or _built_for(p)) for p in packages])
    for index, computer in enumerate(computers):
        print("\n" * bool(index) + f"GPU {describe(computer.gpu)}")
        print_table([("", p.name, p.version, *_outcome(p, index)) for p in packages])


def _built_for(package: _Package) -> str:
    groups = package.found.inventory.loadable if package.found else []
    return torch_list(image for group in groups for image in group.images)


def _outcome(package: _Package, index: int) -> tuple[str, str]:
    if package.found is None:
        return "unreadable", package.error
    verdict = package.found.verdicts[index]
    if not verdict.ok:
        return verdict.word, verdict.reason
    gaps = [each.library.name for each in verdict.used if each.word != "yes"]
    more = f" and {len(gaps) - 2} more" if len(gaps) > 2 else ""
    detail = [verdict.reason.partition(", ")[2]]
    detail += [f"gaps in {', '.join(gaps[:2])}{more}"] * bool(gaps)
    detail += ["depends on the build that it loads"] * bool(verdict.depends)
    return verdict.word, "; ".join(detail)
