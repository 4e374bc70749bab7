"""`archflags check`: the proofs after linking, for a build made from `archflags plan`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from .._build.check import CheckError, check_build
from .._build.inputs import is_archive, is_linked, read_inputs
from .._build.manifest import Manifest
from .._rules.errors import ArchError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("plan", type=Path, metavar="PLAN", help="the JSON of `archflags plan`")
    parser.add_argument(
        "files",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="the objects and libraries in link order, and last the linked file if there is one",
    )


def run(args: argparse.Namespace) -> int:
    expectations = Manifest.read(args.plan).expectations
    *needed, linked = [*filter(is_linked, args.files)] or [None]
    inputs = [path for path in args.files if not is_linked(path)]
    if not inputs:
        raise ArchError(f"give the objects of {linked} too: only they tell its sources apart")
    # Some build systems hand the binary's own objects over as an archive.
    libraries = [
        path
        for path in filter(is_archive, inputs)
        if not any(each.expected for each in read_inputs(expectations, [path], ()))
    ]
    own = [path for path in inputs if path not in libraries]
    try:
        check_build(
            args.plan, own, linked, libraries, [path.parent for path in needed], remove=False
        )
    except CheckError as error:
        print(f"archflags: error: {error}", file=sys.stderr)
        return 1
    return 0
