"""python -m archflags_nvfp4"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

from . import _benchmark, _models, _selftest
from ._abi.library import cmake_dir
from ._abi.table import SHORTCUTS, table


def _format_table(content: dict[str, Any], gpu: str | None) -> str:
    selected = content.get("selected", {})
    lines = [("op", "variant", "images", "" if gpu is None else f"on {gpu}")]
    # The sort is stable, so an op's variants stay in order of preference.
    for row in sorted(content["kernels"], key=lambda row: row["op"]):
        mark = "selected" if selected.get(row["op"]) == row["variant"] else ""
        lines.append((row["op"], row["variant"], " ".join(row["images"]), mark))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    if unserved := [op for op, variant in selected.items() if not variant and op not in SHORTCUTS]:
        text.append(f"\nNo enabled variant loads on {gpu} for: {', '.join(unserved)}")
    return "\n".join(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m archflags_nvfp4")
    commands = parser.add_subparsers(dest="command", required=True)
    show = commands.add_parser("table", help="list the kernels that this library holds")
    show.add_argument("--gpu", metavar="X.Y", help="also show what this GPU selects")
    show.add_argument("--json", action="store_true", help="print JSON")
    # These two parse their own arguments, --help included.
    commands.add_parser("selftest", add_help=False, help="check every kernel on this GPU")
    commands.add_parser("benchmark", add_help=False, help="time every kernel on this GPU")
    commands.add_parser("cmake-dir", help="print the folder of the library's CMake package")
    add = commands.add_parser("quantize", help="write an NVFP4 copy of a 16-bit model").add_argument
    add("model", metavar="MODEL", help="a folder, or an id on the Hugging Face Hub")
    add("folder", metavar="FOLDER", help="where to write; it must not hold a model yet")
    add("--convention", choices=("compressed-tensors", "modelopt"), default="compressed-tensors")
    patterns: dict[str, Any] = {"action": "append", "default": [], "metavar": "GLOB"}
    add("--skip", **patterns, help="modules to leave alone; may be repeated")
    add("--include", **patterns, help="a head or router to quantize too; may be repeated")
    add("--no-search", dest="search", action="store_false", help="keep the usual block scales")
    add("--device", help="where to compute (default: the GPU if there is one)")
    return parser


def _quantize(parser: argparse.ArgumentParser, options: dict[str, Any]) -> int:
    try:
        _models.require_extra("quantize")
        from ._models import command

        command.run(**options)
    except (ImportError, OSError, TypeError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted; no model was written.\n")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if args.command == "selftest":
        return _selftest.main(rest)
    if args.command == "benchmark":
        return _benchmark.main(rest)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if args.command == "quantize":
        return _quantize(parser, {k: v for k, v in vars(args).items() if k != "command"})
    if args.command == "cmake-dir":
        print(cmake_dir())
        return 0
    try:
        content = table(args.gpu)
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    print(json.dumps(content, indent=2) if args.json else _format_table(content, args.gpu))
    return 0


if __name__ == "__main__":
    sys.exit(main())
