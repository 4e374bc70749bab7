"""Answer the requests of cmake/ArchFlags.cmake.

Both directions are JSON, so no path or name of the user's ever becomes CMake code. Everything that
this module imports is in the standard library, so a vendored copy runs on any Python from 3.10.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from .._build.check import check_build
from .._build.generate import MANIFEST, Batch, generate
from .._choose import choose
from .._rules.errors import ArchError
from .._rules.plan import Plan, Source, make_plan
from .._rules.target import cmake_list

Json = dict[str, Any]


def main() -> int:
    command, *paths = sys.argv[1:]
    try:
        if command == "check":
            _check(*map(Path, paths))
        else:
            text = Path(paths[0]).read_text(encoding="utf-8", errors="surrogateescape")
            # CMake cannot escape every control character.
            request = json.loads(text, strict=False)
            print(json.dumps({"fit": _fit, "plan": _plan}[command](request), ensure_ascii=False))
    except (ArchError, OSError) as error:
        print(f"archflags: error: {error}", file=sys.stderr)
        return 2
    return 0


def _make_plan(request: Json) -> Plan:
    _, arch_list, toolkit = choose(defines=request["settings"])
    sources = [
        Source(
            each["sources"],
            each["requires"],
            each["archs"],
            each["define"] or None,
            each["required"],
            op=each["op"] or None,
            variant=each["variant"] or None,
        )
        for each in request["declarations"]
    ]
    return make_plan(arch_list, toolkit, sources)


def _fit(request: Json) -> Json:
    """The images of one declaration, in each spelling."""
    plan = _make_plan(request)
    fit = plan.groups[0].fit
    return {
        "summary": plan.summary(),
        "notices": "\n".join(fit.notices),
        "reason": fit.reason,
        "images": ";".join(image.name for image in fit.images),
        "gencode": ";".join(image.flag for image in fit.images),
        "architectures": cmake_list(fit.images),
    }


def _plan(request: Json) -> Json:
    """Everything that one target needs."""
    plan = _make_plan(request)
    folder = Path(request["folder"])
    build = generate(
        plan, request["target"], folder, request["rebuild_command"], request["has_general"]
    )
    return {
        "summary": plan.summary(),
        "description": "\n".join(plan.describe()),
        "batches": [_batch(batch) for batch in build.batches],
        "general": _batch(build.general),
        "defines": ";".join(build.defines),
        "include_dirs": build.include_dirs,
        "table": build.table or "",
        "device_link_flags": ";".join(build.device_link_flags),
    }


def _batch(batch: Batch) -> Json:
    return {
        "files": list(batch.files),
        "declared": list(batch.files.values()),
        "defines": ";".join(batch.defines),
        "nvcc_flags": ";".join(batch.nvcc_flags),
    }


def _check(expected: Path, object_list: Path, linked: Path | None = None) -> None:
    objects = object_list.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    check_build(expected.with_name(MANIFEST), [Path(line) for line in objects if line], linked)
