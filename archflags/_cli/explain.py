"""`archflags explain`: how a list is read, and what each GPU gets from it."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from .._choose import report
from .._diagnose.explanation import fix, future_ptx, loads_by_gpu, remarks, would_build
from .._diagnose.loading import Load
from .._rules.declaration import Needs
from .._rules.fit import fit_request, fit_to_source
from .._rules.gpus import products
from .._rules.parse import ArchList, requests
from .._rules.target import Image, Target, dotted, sort_images
from .._rules.toolkit import Toolkit
from . import _options
from ._output import add_json_option, print_json, print_table


class _Entry(NamedTuple):
    text: str
    read: list[str]  # the images that it asks for
    built: list[str]  # those that stand for them in the end
    is_dropped: bool  # the toolkit lacks it


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_list_options(parser)
    _options.add_toolkit_options(parser)
    _options.add_declaration_options(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    needs = _options.needs_from(args)
    typed, resolved, toolkit = _options.choice_from(args)
    fit = fit_to_source(resolved, toolkit, needs)
    entries = _entries(typed, resolved, toolkit, needs, fit.images)
    loads = loads_by_gpu(fit.images, toolkit)
    if fit.reason:
        loads = [result._replace(reason="the source is left out") for result in loads]
    fixes = {result.gpu: fix(result, toolkit, needs) for result in loads}
    # An entry that is redundant for one source is not for the others.
    notes = remarks(resolved, loads) if needs == Needs() else []
    future = future_ptx(fit.images)
    notices = [*resolved.notices, *fit.notices]
    report(notices)
    if args.json:
        print_json(
            {
                "list": str(resolved),
                "origin": resolved.origin,
                "cuda": toolkit.release,
                "images": [image.name for image in fit.images],
                "left_out": fit.reason or None,
                "entries": [{"text": e.text, "read": e.read, "built": e.built} for e in entries],
                "gpus": [
                    {
                        "gpu": dotted(result.gpu),
                        "products": products(result.gpu),
                        **result.as_json(),
                        "fix": fixes[result.gpu] or None,
                    }
                    for result in loads
                ],
                "future": future and future.name,
                "notices": notices,
                "remarks": notes,
            }
        )
        return 0

    print(f"{resolved} from {resolved.origin}, with {toolkit}\n")
    rows = [(entry.text, " ".join(entry.read) or "a keyword", _change(entry)) for entry in entries]
    print_table([("entry", "read as", "built as"), *rows])
    print()
    gpus = [
        (dotted(result.gpu), _examples(result.gpu), result, _detail(result, fixes[result.gpu]))
        for result in loads
    ]
    later = ("later", "", *_later(future, resolved, toolkit, needs))
    print_table([("GPU", "such as", "gets", "features"), *gpus, later])
    if fit.reason:
        print(f"\nleft out: {fit.reason}")
    if notes:
        print()
    for note in notes:
        print(f"note: {note}")
    return 0


def _entries(
    typed: ArchList, resolved: ArchList, toolkit: Toolkit, needs: Needs, final: Sequence[Image]
) -> list[_Entry]:
    kept = {entry.start: entry for entry in resolved.entries}
    entries = []
    for entry in typed.entries:
        asked = requests([kept[entry.start]] if entry.start in kept else [])
        images = (image for each in asked for image in fit_request(each, toolkit, needs))
        merged = (i if i in final else Image(Target(i.target.number, "f")) for i in images)
        names = [[image.name for image in each] for each in (entry.images, sort_images(merged))]
        entries.append(_Entry(entry.text, names[0], names[1], is_dropped=not asked))
    return entries


def _examples(gpu: int) -> str:
    names = products(gpu)[:2]
    return ", ".join(names) if len(", ".join(names)) <= 24 else names[0]


def _change(entry: _Entry) -> str:
    if not entry.built:
        return "dropped" if entry.is_dropped else "skipped by the source"
    return "the same" if entry.built == entry.read else " ".join(entry.built)


def _detail(result: Load, remedy: str) -> str:
    if result.image is None:
        reason = result.reason.partition(", and")[0]
        return f"({reason}; {remedy})" if remedy else "(the source is not for this GPU)"
    missed = "FP4" if result.loses_fp4 else ", ".join(result.lacks)
    return (" ".join(result.features) or "-") + (f" (for {missed}, {remedy})" if remedy else "")


def _later(future: Image | None, resolved: ArchList, toolkit: Toolkit, needs: Needs) -> list[str]:
    """The cells for GPUs that do not exist yet."""
    if future:
        return [f"JIT from {future}", ""]
    plain = Image(Target(resolved.images[-1].target.number), ptx=True)
    helps = future_ptx(would_build(plain, toolkit, needs))
    return ["nothing", f"no plain PTX; add {plain}" if helps else "no plain PTX"]
