"""`archflags isolate`: make each launch of some objects reach their own images."""

from __future__ import annotations

import argparse
from pathlib import Path

from .._build.inputs import is_archive, is_linked
from .._build.isolate import isolate
from .._rules.errors import ArchError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("objects", type=Path, nargs="+", metavar="OBJECT", help="changed in place")


def run(args: argparse.Namespace) -> int:
    for path in args.objects:
        if is_archive(path) or is_linked(path):
            raise ArchError(f"{path} is not an object; isolate the objects before they go into it")
        isolate(str(path))
    return 0
