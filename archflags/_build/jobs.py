"""Every translation unit of a build, for the routes that run the compilers file by file."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._rules.plan import Plan
from .._rules.target import Image
from .generate import Batch, Build, generate
from .prelude import FEATURES_HEADER

CUDA_SUFFIXES = (".cu", ".cuh")  # as torch has them
_RELOCATABLE = re.compile(r"(^| )(-dc|--device-c|(-rdc|--relocatable-device-code)[ =]true)\b")


class Job(NamedTuple):
    source: str  # an absolute path
    declared: str  # the user's file that it stands for; "" for the table
    name: str  # unique in the binary, and fit for a file
    defines: list[str]
    images: Sequence[Image] = ()  # these three are empty for a file that is not CUDA
    nvcc_flags: Sequence[str] = ()
    headers: Sequence[Path] = ()  # the generated ones that it reads

    @property
    def is_cuda(self) -> bool:
        return self.source.endswith(CUDA_SUFFIXES)


def asks_for_relocatable_code(nvcc_flags: Sequence[str]) -> bool:
    return _RELOCATABLE.search(" ".join(nvcc_flags)) is not None


def make_jobs(
    plan: Plan,
    binary: str,
    files: Iterable[str],
    folder: Path,
    rebuild_command: str = "",
    relocatable: bool = False,
) -> tuple[Build, list[Job]]:
    """Generate a build. Those of `files` that no declaration names are its general code.

    The jobs are in link order, general code first: where the linker must choose one copy of a
    function, that one serves every GPU.
    """
    declared = {os.path.abspath(path) for group in plan.groups for path in group.source.paths}
    general = [path for path in dict.fromkeys(map(os.path.abspath, files)) if path not in declared]
    count = sum(path.endswith(CUDA_SUFFIXES) for path in general)
    build = generate(
        plan, binary, folder, rebuild_command, count > 0, relocatable, general_units=count
    )

    def job(path: str, original: str, batch: Batch) -> Job:
        path = os.path.abspath(path)
        readable = re.sub(r"[^\w.]", "_", os.path.basename(path), flags=re.ASCII)
        name = f"{zlib.crc32(os.fsencode(batch.key + path)):08x}-{readable}"
        made = Job(path, original and os.path.abspath(original), name, build.defines)
        if made.is_cuda or batch is not build.general:
            made = made._replace(defines=[*build.defines, *batch.defines])
        if made.is_cuda:
            headers = [folder / FEATURES_HEADER, folder / f"{batch.key}.h"]
            made = made._replace(images=batch.images, nvcc_flags=batch.nvcc_flags, headers=headers)
        return made

    jobs = [job(path, path, build.general) for path in general]
    jobs += [job(*paths, batch) for batch in build.batches for paths in batch.files.items()]
    return build, jobs + ([job(build.table, "", build.general)] if build.table else [])


def is_newer(output: Path, inputs: Iterable[Path]) -> bool:
    if not output.exists():
        return False
    built = output.stat().st_mtime_ns
    return all(path.exists() and path.stat().st_mtime_ns <= built for path in inputs)
