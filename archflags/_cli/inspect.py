"""`archflags inspect`: the GPU code in a binary, wheel, folder or installed package."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator

from .. import _machine
from .._binary import Unit, read_package_units, read_units
from .._choose import choose, report
from .._diagnose.inventory import Group, Inventory
from .._diagnose.verdicts import Expectation, GpuVerdict, judge_gpu, judge_list, rebuild_with
from .._rules.errors import ArchError
from .._rules.gpus import describe, read_gpus
from .._rules.parse import DIALECTS, parse
from .._rules.target import Image, dotted, merge_images
from . import _options
from ._output import add_json_option, print_json, print_table, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file, a folder or an installed package")
    parser.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="X.Y",
        help="fail unless this capability, product or 'native' loads the general code; repeatable",
    )
    parser.add_argument(
        "--expect",
        action="append",
        metavar="LIST",
        help="fail if an entry of this list is missing or lost its suffix",
    )
    parser.add_argument(
        "--strict", action="store_true", help="apply --gpu and --expect to every group"
    )
    parser.add_argument(
        "--dialect", type=str.lower, choices=DIALECTS, default="torch", help="of the expected list"
    )
    _options.add_toolkit_options(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    gpus = list(dict.fromkeys(gpu for text in args.gpu for gpu in _read_gpu_option(text)))
    expected = () if args.expect is None else _expected_images(args)
    if args.strict and not gpus and not expected:
        raise ArchError("--strict checks nothing on its own; add --gpu or --expect")
    inventory = Inventory(_units(args.path))
    verdicts = [judge_gpu(inventory, gpu, args.strict) for gpu in gpus]
    expectations = judge_list(inventory, expected, args.strict)
    ok = bool(inventory.groups) and all(v.ok for v in verdicts) and all(e.ok for e in expectations)

    if args.json:
        print_json(_as_json(args.path, ok, inventory, verdicts, expectations))
    if not inventory.groups:
        message = (
            f"{printable(args.path)} has no GPU code: it holds no CUDA fat binary. It may be a CPU "
            "build, compile its kernels at run time, or load them from another file."
        )
        print(message, file=sys.stderr if args.json else sys.stdout)
    elif not args.json:
        _print_inventory(args.path, inventory)
        for verdict in verdicts:
            _print_verdict(verdict)
        if expectations:
            _print_expectations(expectations)
    sys.stdout.flush()  # keep the warnings below what they are about
    report(f"warning: {text}" for verdict in verdicts for text in verdict.warnings)
    return 0 if ok else 1


def _read_gpu_option(text: str) -> list[int]:
    if text.strip().lower() in ("native", "auto"):
        gpus, why = list(_machine.visible_gpus()), "no GPU is visible"
    else:
        gpus, why = [gpu for _, gpu in read_gpus([text])], "it is empty"
    if not gpus:
        raise ArchError(f"--gpu {text!r} names no GPU: {why}; give a capability such as 12.1")
    return gpus


def _expected_images(args: argparse.Namespace) -> tuple[Image, ...]:
    expected = parse(" ".join(args.expect), args.dialect, origin="--expect")
    if not expected:
        raise ArchError("--expect is empty, so it would check nothing; is its variable set?")
    if toolkit := _options.named_toolkit(args):
        fitted = choose(expected, toolkit).arch_list
        report(fitted.notices)
        return fitted.images
    # This machine's toolkit need not be the build's, so it is asked only what a name stands for.
    images = [image for entry in expected.entries if not entry.name for image in entry.images]
    if names := " ".join(entry.text for entry in expected.entries if entry.name):
        named = choose(names, origin="--expect").arch_list
        report(named.notices)
        images += named.images
    return merge_images(images)


def _units(path: str) -> Iterator[Unit]:
    units = read_units(path) if os.path.lexists(path) else read_package_units(path)
    if units is None:
        raise ArchError(
            f"there is no file, folder or installed package named {path!r}; "
            "a package must be installed for the Python that runs archflags"
        )
    return units


def _as_json(
    path: str,
    ok: bool,
    inventory: Inventory,
    verdicts: list[GpuVerdict],
    expectations: list[Expectation],
) -> dict[str, object]:
    return {
        "path": path,
        "ok": ok,
        "units": inventory.units,
        "images": {
            name: {"count": tally.count, "bytes": tally.bytes}
            for name, tally in inventory.tallies.items()
        },
        "groups": [
            {
                "images": group.names,
                "units": group.units,
                "bytes": group.bytes,
                "loadable": bool(group.images),
                "relinks_from": [image.name for image in group.relink],
                "files": group.files,
                "file_count": group.file_count,
            }
            for group in inventory.groups
        ],
        "gpus": [
            {
                "gpu": dotted(verdict.gpu),
                "ok": verdict.ok,
                "reason": verdict.reason,
                "fix": verdict.fix or None,
                "warnings": verdict.warnings,
                "groups": [result.as_json() for result in verdict.loads],
            }
            for verdict in verdicts
        ],
        "expect": [
            {
                "image": e.image.name,
                "status": e.status,
                "reason": e.reason,
                "fix": None if e.ok else rebuild_with([e.image]),
            }
            for e in expectations
        ],
    }


def _print_inventory(path: str, inventory: Inventory) -> None:
    plural = "" if inventory.units == 1 else "s"
    print(f"{printable(path)}: {inventory.units} translation unit{plural}\n")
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


def _print_verdict(verdict: GpuVerdict) -> None:
    print(f"\nGPU {describe(verdict.gpu)}: {'yes' if verdict.ok else 'no'}, {verdict.reason}")
    if len(verdict.loads) > 1:
        for index, result in enumerate(verdict.loads, 1):
            reason = "" if result.reason in verdict.reason else result.reason
            print(f"  group {index}: {result}" + (f" ({reason})" if reason else ""))
    if verdict.fix:
        print(f"fix: {verdict.fix}")


def _print_expectations(expectations: list[Expectation]) -> None:
    print()
    print_table(
        [("expected", "result", ""), *((e.image, e.status, e.reason) for e in expectations)]
    )
    if lost := [expectation.image for expectation in expectations if not expectation.ok]:
        print(f"fix: {rebuild_with(lost)}")
