"""The steps that run during a build: the check after linking, alone or around the link itself."""

from __future__ import annotations

import subprocess
from collections import defaultdict
from pathlib import Path

from ... import _machine
from ..._build.check import check_build
from ..._build.generate import MANIFEST
from ..._rules.errors import ArchError
from ..._rules.toolkit import Toolkit

_Job = dict[str, list[str]]


def require_release(configured: str, toolkit: Toolkit) -> None:
    """CMake would keep the objects, headers and libraries of the first."""
    if toolkit.release != configured:
        raise ArchError(
            f"{toolkit.nvcc} is now CUDA {toolkit.release}, but this build folder was set up for "
            f"{configured}. Delete the folder and build again."
        )


def check(path: str | Path) -> int:
    """Check the files that a job lists. apply.py has CMake write one for each configuration."""
    job = _read_job(Path(path))
    linked = next(map(Path, job["linked"]), None)
    try:
        require_release(job["release"][0], _machine.read_toolkit(job["nvcc"][0]))
    except ArchError:
        if linked:
            linked.unlink(missing_ok=True)
        raise
    if "object" in job:
        # CMake lists precompiled headers too, and a generator expression may drop a library.
        objects = [Path(name) for name in job["object"] if name.endswith((".o", ".obj"))]
        libraries = [Path(name) for name in job["library"] if Path(name).is_file()]
        check_build(Path(path).with_name(MANIFEST), objects, linked, libraries)
    return 0


def link(folder: str, *command: str) -> int:
    """Run one command of a link rule, and check the target if that command finished it."""
    linked = {job: Path(_read_job(job)["linked"][0]) for job in Path(folder).glob("check-*.txt")}
    before = {job: _modified(file) for job, file in linked.items()}
    status = subprocess.call(command)
    if status == 0 and not {"q", "qc"} & set(command):  # ranlib follows these
        for job, file in linked.items():
            is_named = any(file.name in word for word in command)
            if is_named and _modified(file) not in (None, before[job]):
                check(job)
    return status


def device_link(flags: str, *command: str) -> int:
    """Run one command of a link rule, with these flags if it is a device link that lacks them."""
    missing = [flag for flag in flags.split() if flag not in command]
    return subprocess.call([*command, *missing] if "-dlink" in command else command)


def _modified(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_ctime_ns) if path.exists() else None


def _read_job(path: Path) -> _Job:
    job = defaultdict(list)
    for line in path.read_text(encoding="utf-8", errors="surrogateescape").splitlines():
        key, _, value = line.partition(" ")
        job[key].append(value)
    return job
