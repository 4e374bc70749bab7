"""What `inspect` prints for scripts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._diagnose.expectations import rebuild_with
from .._diagnose.inspection import Inspection
from .._rules.target import dotted
from .._rules.toolkit import spell_version

if TYPE_CHECKING:
    from .._diagnose.kernels import Kernels
    from .._diagnose.verdicts import GpuVerdict


def as_json(path: str, found: Inspection) -> dict[str, object]:
    inventory = found.inventory
    return {
        "path": path,
        "ok": found.ok,
        "units": inventory.units,
        "images": {
            name: {"count": tally.count, "bytes": tally.bytes}
            for name, tally in inventory.tallies.items()
        },
        "groups": [
            {
                "images": group.names,
                "units": group.units,
                "bytes": group.bytes,
                "loadable": bool(group.images),
                "relinks_from": [image.name for image in group.relink],
                "files": group.files,
                "file_count": group.file_count,
            }
            for group in inventory.groups
        ],
        "unused": [
            {"image": image.name, "count": tally.count, "bytes": tally.bytes}
            for image, tally in found.unused.items()
        ],
        "gpus": [
            verdict_json(verdict) | (_kernels(found.kernels[index]) if found.kernels else {})
            for index, verdict in enumerate(found.verdicts)
        ],
        "expect": [
            {
                "image": e.image.name,
                "status": e.status,
                "reason": e.reason,
                "fix": None if e.ok else rebuild_with([e.image]),
            }
            for e in found.expectations
        ],
    }


def verdict_json(verdict: GpuVerdict) -> dict[str, object]:
    return {
        "gpu": dotted(verdict.gpu),
        "ok": verdict.ok,
        "verdict": verdict.word,
        "reason": verdict.reason,
        "fix": verdict.fix or None,
        "gaps": verdict.gaps,
        "depends": verdict.depends,
        "driver": spell_version(verdict.needs[-1].release) if verdict.needs else None,
        "warnings": verdict.warnings,
        "groups": [result.as_json() for result in verdict.loads],
        "libraries": [
            {
                "file": each.library.path,
                "used": used,
                "verdict": each.word,
                "reason": each.obstacle and each.obstacle.reason,
                "units": {how: each.units(how) for how in ("native", "jit", "nothing")},
                "host": each.library.host.machine or None,
                "libcudart": each.library.host.cudart,
            }
            for used, verdicts in ((True, verdict.used), (False, verdict.passed_over))
            for each in verdicts
        ],
    }


def _kernels(kernels: Kernels) -> dict[str, object]:
    return {
        "kernels": {
            "native": len(kernels.names("native")),
            "jit": len(kernels.names("jit")),
            "stubs": sorted(set(kernels.names("stub"))),
            "missing": sorted(set(kernels.names("missing"))),
        },
        "unchecked": kernels.unchecked,
    }
