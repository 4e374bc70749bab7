"""Options that several commands share."""

from __future__ import annotations

import argparse
from typing import Any

from .. import _machine
from .._choose import Choice, choose
from .._rules.declaration import Needs
from .._rules.parse import DIALECTS
from .._rules.resolve import UNSUPPORTED_MODES
from .._rules.toolkit import Toolkit, recorded_toolkit

# How argparse takes each field of `Needs`. A repeated list adds up.
_DECLARATIONS: dict[str, dict[str, Any]] = {
    "requires": {"action": "append", "metavar": "F,F", "help": "features that the source needs"},
    "archs": {
        "action": "append",
        "metavar": "LIST",
        "help": "the targets that it is written for, best first",
    },
    "nearest": {"action": "store_true", "help": "each GPU takes the highest of --archs instead"},
    "prefer": {"action": "append", "metavar": "WORDS", "help": 'suffixes for plain entries: "f"'},
    "gpus": {"action": "append", "metavar": "TESTS", "help": 'the entries to keep: ">=8.0 !=8.7"'},
    "min_cuda": {"metavar": "X.Y", "help": "the oldest toolkit that compiles it"},
}


def add_declaration_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what a source declares")
    for name in Needs._fields:
        group.add_argument(f"--{name.replace('_', '-')}", **_DECLARATIONS[name])


def needs_from(args: argparse.Namespace) -> Needs:
    return Needs.read(**{name: getattr(args, name) for name in Needs._fields})


def add_toolkit_options(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--cuda", metavar="X.Y", help="use the record of this release, not nvcc")
    choice.add_argument("--nvcc", metavar="PATH", help="ask this nvcc")


def named_toolkit(args: argparse.Namespace) -> Toolkit | None:
    """The toolkit of --cuda or --nvcc, if one is given."""
    if args.cuda is not None:
        return recorded_toolkit(args.cuda)
    return None if args.nvcc is None else _machine.read_toolkit(args.nvcc)


def add_list_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "list",
        nargs="*",
        metavar="LIST",
        help='such as "9.0a;12.0f" (default: TORCH_CUDA_ARCH_LIST, then the visible GPUs)',
    )
    parser.add_argument(
        "--dialect",
        type=str.lower,
        choices=DIALECTS,
        default="torch",
        help="in cmake, a bare number also means its PTX",
    )
    parser.add_argument(
        "--unsupported",
        type=str.lower,
        choices=UNSUPPORTED_MODES,
        help="what to do with an entry that the toolkit lacks (default: error)",
    )
    parser.add_argument("--default", metavar="LIST", help="the list when the user gives none")
    parser.add_argument("--ptx", metavar="newest", help="add PTX for the highest entry")


def choice_from(args: argparse.Namespace) -> Choice:
    """What the options of `add_list_options` and `add_toolkit_options` choose."""
    return choose(
        " ".join(args.list),
        named_toolkit(args),
        dialect=args.dialect,
        unsupported=args.unsupported,
        default=args.default,
        ptx=args.ptx,
    )
