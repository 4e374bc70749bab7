"""The proofs that hold a linked binary to its plan. docs/proofs.md describes them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._binary import read_units
from .._rules.errors import ArchError
from .device_link import check_device_link, read_results
from .images import check_images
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
) -> None:
    """Print the warnings, and raise CheckError if a proof fails.

    `objects` and then the project's static `libraries` are in link order. A `linked` file that
    fails is removed, so that it is neither installed nor taken as up to date.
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
    _conclude(findings, linked)


def check_object(manifest: Path, path: Path) -> None:
    """The proofs that need only one object, for a binary that has no link step."""
    promised = Manifest.read(manifest)
    promised = promised._replace(expectations=[e._replace(units=0) for e in promised.expectations])
    inputs = read_inputs(promised.expectations, [path], ())
    _conclude([*check_images(promised, inputs, None, ())] or [*check_stubs(inputs, ())], path)


def _conclude(findings: Sequence[Finding], product: Path | None) -> None:
    for finding in findings:
        if not finding.is_error:
            print(f"archflags: warning: {finding.text}", file=sys.stderr)
    if errors := [finding.text for finding in findings if finding.is_error]:
        if product:
            product.unlink(missing_ok=True)
        raise CheckError("\n".join(errors))
