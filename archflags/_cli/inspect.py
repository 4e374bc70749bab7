"""`archflags inspect`: the GPU code in a binary, wheel, folder, package or whole environment."""

from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING

from .. import _binary
from .._diagnose.inspection import Inspection
from .._rules.errors import ArchError
from .._rules.parse import DIALECTS, parse
from .._rules.target import Image, merge_images
from . import _inspect_text
from ._output import add_json_option, print_json, printable
from ._progress import with_progress

if TYPE_CHECKING:
    from .._diagnose.computer import Computer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", metavar="PATH", help="a file, a folder or an installed package")
    add("--installed", action="store_true", help="judge each installed package that has GPU code")
    add(
        "--gpu",
        action="append",
        default=[],
        metavar="X.Y",
        help="fail unless it runs on this capability, product or 'native'; repeatable",
    )
    add("--driver", metavar="N", help="the driver to judge for: 570, or its CUDA release, 12.8")
    add("--host", metavar="ARCH", help="the processor to judge for: x86_64 or aarch64")
    add("--kernels", action="store_true", help="list the native, JIT, missing and stub kernels")
    add("--match", metavar="TEXT", help="list only the kernels with this text in their name")
    add(
        "--expect",
        action="append",
        metavar="LIST",
        help="fail if an entry of this list is missing or lost its suffix",
    )
    add("--strict", action="store_true", help="apply --gpu and --expect to every group")
    add("--dialect", type=str.lower, choices=DIALECTS, default="torch", help="of the expected list")
    release = parser.add_mutually_exclusive_group().add_argument
    release("--cuda", metavar="X.Y", help="the CUDA release in use, or of the expected list")
    release("--nvcc", metavar="PATH", help="take that release from this nvcc")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    args.kernels = args.kernels or args.match is not None
    if args.installed == (args.path is not None):
        raise ArchError("give either a file, folder or package to inspect, or --installed")
    if args.installed and (args.kernels or args.expect):
        raise ArchError("--kernels, --match and --expect are for one package; name it")
    computers = []
    if args.gpu or args.installed or args.kernels or args.driver or args.host:
        from ._inspect_computers import computers_from

        computers = computers_from(args)
    expected = () if args.expect is None else _expected_images(args)
    if args.strict and not computers and not expected:
        raise ArchError("--strict checks nothing on its own; add --gpu or --expect")
    if args.installed:
        from ._inspect_installed import run_installed

        return run_installed(args, computers)

    found = _inspect(args, computers, expected)
    if args.json:
        from ._inspect_json import as_json

        print_json(as_json(args.path, found))
    if not found.inventory.groups:
        message = (
            f"{printable(args.path)} has no GPU code: it holds no CUDA fat binary. It may be a CPU "
            "build, compile its kernels at run time, or load them from another file."
        )
        print(message, file=sys.stderr if args.json else sys.stdout)
    elif not args.json:
        _inspect_text.print_inspection(args.path, found, args.match)
    sys.stdout.flush()  # keep the warnings below what they are about
    warnings = [text for verdict in found.verdicts for text in verdict.warnings]
    warnings += [text for kernels in found.kernels for text in kernels.unchecked]
    for text in dict.fromkeys(warnings):
        print(f"archflags: warning: {printable(text)}", file=sys.stderr)
    return 0 if found.ok else 1


def _inspect(
    args: argparse.Namespace, computers: list[Computer], expected: tuple[Image, ...]
) -> Inspection:
    reader = None
    if args.kernels:
        from .._diagnose.kernels import ReaderFor

        reader = ReaderFor({computer.gpu for computer in computers})
    read = _binary.read_units if os.path.lexists(args.path) else _binary.read_package_units
    units = read(args.path, reader)
    if units is None:
        raise ArchError(
            f"there is no file, folder or installed package named {args.path!r}; "
            "a package must be installed for the Python that runs archflags"
        )
    found = Inspection(with_progress(units), computers, expected, args.strict)
    if args.kernels:
        found.list_kernels(args.match or "")
    return found


def _expected_images(args: argparse.Namespace) -> tuple[Image, ...]:
    from .._choose import choose, report
    from . import _options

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
