"""`archflags suggest`: the shortest list for some GPUs."""

from __future__ import annotations

import argparse

from .. import _machine
from .._choose import report
from .._diagnose.loading import load
from .._diagnose.suggestion import shortest_list, trade_off
from .._rules.errors import ArchError
from .._rules.gpus import read_gpus
from .._rules.target import dotted, torch_list
from . import _options
from ._output import add_json_option, print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "gpus",
        nargs="*",
        metavar="GPU",
        help='products or capabilities, such as "RTX 5090" B300 9.0 (default: the visible GPUs)',
    )
    _options.add_toolkit_options(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    is_native = " ".join(args.gpus).strip().lower() in ("native", "auto")
    named = [] if is_native else read_gpus(args.gpus)
    named = named or [(device.name, device.number) for device in _machine.visible_devices()]
    if not named:
        raise ArchError('no GPU is visible; name some, as in: archflags suggest "RTX 5090" 9.0')
    toolkit = _options.named_toolkit(args) or _machine.default_toolkit()
    report(toolkit.notices)
    gpus = [gpu for _, gpu in named]
    images = shortest_list(gpus, toolkit)
    loads = {name: load(images, gpu) for name, gpu in named}
    choice = trade_off(images, gpus, toolkit)
    if args.json:
        print_json(
            {
                "list": torch_list(images),
                "cuda": toolkit.release,
                "images": [image.name for image in images],
                "gpus": [
                    {"name": name, "gpu": dotted(result.gpu), **result.as_json()}
                    for name, result in loads.items()
                ],
                "trade_off": choice or None,
            }
        )
        return 0
    print(f'TORCH_CUDA_ARCH_LIST="{torch_list(images)}"\n')
    rows = [
        (name, dotted(result.gpu), result.image, " ".join(result.features) or "-")
        for name, result in loads.items()
    ]
    print_table([("GPU", "is", "gets", "features"), *rows])
    if choice:
        print(f"\n{choice}")
    return 0
