"""The proofs that hold a linked binary to its plan. docs/proofs.md describes them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._binary import read_units
from .._rules.errors import ArchError
from .device_link import check_device_link, read_results
from .images import check_images, has_other_images
from .inputs import Finding, is_linked, read_inputs
from .left_out import check_left_out
from .manifest import Manifest
from .sharing import check_sharing
from .stubs import check_stubs


class CheckError(ArchError):
    """A binary that differs from its plan."""


def check_build(
    manifest: Path,
    objects: Iterable[Path],
    linked: Path | None,
    libraries: Iterable[Path] = (),
    library_dirs: Iterable[Path] = (),
    remove: bool = True,
) -> None:
    """Print the warnings, and raise CheckError if a proof fails.

    `objects` and then the project's static `libraries` are in link order. With `remove`, the
    files that fail go, so that they are neither installed nor taken as up to date: the cause may be
    an environment variable, whose change no build system notices.
    """
    promised = Manifest.read(manifest)
    inputs = read_inputs(promised.expectations, objects, libraries)
    units = list(read_units(linked)) if linked else []
    findings = list(check_images(promised, inputs, linked, units))
    if not findings:
        final = linked if linked and is_linked(linked) else None
        device_linked = read_results(inputs, final) if final else []
        findings += check_stubs(inputs, device_linked)
        findings += check_sharing(inputs, promised.listed)
        if final:
            findings += check_device_link(promised, inputs, final, units, device_linked)
        findings += check_left_out(promised.left_out, inputs, final, list(library_dirs))
    _conclude(
        findings, [linked, *(each.path for each in inputs if has_other_images(each))] * remove
    )


def check_object(manifest: Path, path: Path) -> None:
    """The proofs that need only one object, for a binary that has no link step."""
    promised = Manifest.read(manifest)
    promised = promised._replace(expectations=[e._replace(units=0) for e in promised.expectations])
    inputs = read_inputs(promised.expectations, [path], ())
    _conclude([*check_images(promised, inputs, None, ())] or [*check_stubs(inputs, ())], [path])


def _conclude(findings: Sequence[Finding], products: Iterable[Path | None]) -> None:
    for finding in findings:
        if not finding.is_error:
            print(f"archflags: warning: {finding.text}", file=sys.stderr)
    if errors := [finding.text for finding in findings if finding.is_error]:
        for product in filter(None, products):
            product.unlink(missing_ok=True)
        raise CheckError("\n".join(errors))
