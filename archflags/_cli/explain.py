"""`archflags explain`: how a list is read, and what each GPU gets from it."""

from __future__ import annotations

import argparse

from .._choose import report
from .._diagnose.explanation import future_ptx, loads_by_gpu, remarks
from .._diagnose.loading import Load
from .._rules.gpus import best_target, products
from .._rules.parse import ArchList
from .._rules.target import Image, Target, dotted, sort_images
from .._rules.toolkit import Toolkit, spell_version, toolkits_with
from . import _options
from ._output import add_json_option, print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_list_options(parser)
    _options.add_toolkit_options(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    typed, resolved, toolkit = _options.choice_from(args)
    entries = _entries(typed, resolved)
    loads = loads_by_gpu(resolved, toolkit)
    notes = remarks(resolved, loads)
    future = future_ptx(resolved)
    report(resolved.notices)
    if args.json:
        print_json(
            {
                "list": str(resolved),
                "origin": resolved.origin,
                "cuda": toolkit.release,
                "images": [image.name for image in resolved.images],
                "entries": [
                    {"text": text, "read": read, "built": built} for text, read, built in entries
                ],
                "gpus": [
                    {
                        "gpu": dotted(result.gpu),
                        "products": products(result.gpu),
                        **result.as_json(),
                        "fix": _fix(result, toolkit) or None,
                    }
                    for result in loads
                ],
                "future": future and future.name,
                "notices": resolved.notices,
                "remarks": notes,
            }
        )
        return 0

    print(f"{resolved} from {resolved.origin}, with {toolkit}\n")
    rows = [
        (text, " ".join(read) or "a keyword", _change(read, built)) for text, read, built in entries
    ]
    print_table([("entry", "read as", "built as"), *rows])
    print()
    plain = Image(Target(resolved.images[-1].target.number), ptx=True)
    later = (f"JIT from {future}", "") if future else ("nothing", f"no plain PTX; add {plain}")
    gpus = [
        (dotted(result.gpu), _examples(result.gpu), result, _detail(result, toolkit))
        for result in loads
    ]
    print_table([("GPU", "such as", "gets", "features"), *gpus, ("later", "", *later)])
    if notes:
        print()
    for note in notes:
        print(f"note: {note}")
    return 0


def _entries(typed: ArchList, resolved: ArchList) -> list[tuple[str, list[str], list[str]]]:
    """Each entry's text, the images that it asks for, and those that stand for them in the end."""
    final = set(resolved.images)
    fitted = {entry.start: entry.images for entry in resolved.entries}

    def built(start: int) -> list[str]:
        images = fitted.get(start, ())
        merged = (i if i in final else Image(Target(i.target.number, "f")) for i in images)
        return [image.name for image in sort_images(merged)]

    return [(e.text, [image.name for image in e.images], built(e.start)) for e in typed.entries]


def _examples(gpu: int) -> str:
    names = products(gpu)[:2]
    return ", ".join(names) if len(", ".join(names)) <= 24 else names[0]


def _change(read: list[str], built: list[str]) -> str:
    return "dropped" if not built else "the same" if built == read else " ".join(built)


def _fix(result: Load, toolkit: Toolkit) -> str:
    if result.image and not result.lacks:
        return ""
    wanted = best_target(result.gpu)
    if target := toolkit.find(wanted):
        return f"add {target}"
    versions = toolkits_with(wanted)
    return f"add {wanted}, with CUDA {spell_version(versions[0])}" if versions else f"add {wanted}"


def _detail(result: Load, toolkit: Toolkit) -> str:
    if result.image is None:
        return f"({result.reason.partition(', and')[0]}; {_fix(result, toolkit)})"
    missed = "FP4" if result.loses_fp4 else ", ".join(result.lacks)
    lacks = f" (for {missed}, {_fix(result, toolkit)})" if result.lacks else ""
    return (" ".join(result.features) or "-") + lacks
