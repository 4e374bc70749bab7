"""`archflags flags`: the nvcc flags for an arch list."""

from __future__ import annotations

import argparse

from .._choose import report
from .._rules.errors import NotServedError
from .._rules.fit import fit_to_source
from .._rules.target import cmake_list, torch_list
from . import _options
from ._output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_list_options(parser)
    _options.add_toolkit_options(parser)
    _options.add_declaration_options(parser)
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("gencode", "torch", "cmake", "json"),
        default="gencode",
    )
    parser.add_argument(
        "--json", action="store_const", const="json", dest="format", help="as --format json"
    )


def run(args: argparse.Namespace) -> int:
    needs = _options.needs_from(args)
    _, arch_list, toolkit = _options.choice_from(args)
    fit = fit_to_source(arch_list, toolkit, needs)
    notices = [*arch_list.notices, *fit.notices]
    report(notices)
    if not fit.images:
        raise NotServedError(f"nothing serves the source: {fit.reason}")
    flags = [image.flag for image in fit.images]
    if args.format == "json":
        result = {
            "images": [image.name for image in fit.images],
            "flags": flags,
            "notices": notices,
            "origin": arch_list.origin,
            "cuda": toolkit.release,
            "nvcc": toolkit.nvcc,
        }
        print_json(result)
    elif args.format == "gencode":
        print(" ".join(flags))
    else:
        print(torch_list(fit.images) if args.format == "torch" else cmake_list(fit.images))
    return 0
