"""Compile one setuptools extension from its plan, through the compiler that torch has set up."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from .. import _machine
from .._build.check import check_build
from .._build.generate import Batch, generate, write_if_changed
from .._build.isolate import isolate
from .._build.prelude import FEATURES_HEADER
from .._choose import report
from .._rules.errors import ArchError
from .._rules.plan import Plan

# torch's `extra_compile_args` in its long form, with the keys "cxx" and "nvcc".
CompileArgs = dict[str, list[str]]

_RELOCATABLE = re.compile(r"(^| )(-dc|--device-c|(-rdc|--relocatable-device-code)[ =]true)\b")


class _Job(NamedTuple):
    """One translation unit. Each has a folder, and so with ninja a build file, of its own."""

    source: str
    folder: Path
    args: CompileArgs
    generated: list[Path]  # the files written from the plan that it reads


class ExtensionBuild:
    def __init__(self, plan: Plan, extension: Any, folder: Path, rebuild_command: str) -> None:
        declared = {os.path.abspath(path) for group in plan.groups for path in group.source.paths}
        general = [os.fspath(p) for p in extension.sources if os.path.abspath(p) not in declared]
        has_general = any(path.endswith(".cu") for path in general)
        self._args: CompileArgs = extension.extra_compile_args
        relocatable = _RELOCATABLE.search(" ".join(self._args["nvcc"])) is not None
        build = generate(plan, extension.name, folder, rebuild_command, has_general, relocatable)
        report(f"warning: {warning}" for warning in build.warnings)
        self._build, self._folder, self._nvcc = build, folder, str(plan.toolkit.nvcc)
        self._library_dirs = [Path(path) for path in extension.library_dirs]
        self._libraries = [Path(path) for path in extension.extra_objects]
        self._inputs = [Path(path) for path in (*extension.sources, *extension.depends)]
        self._objects: list[str] = []
        self._jobs = [self._job(path, batch) for batch in build.batches for path in batch.files]
        self._declared = len(self._jobs)
        self._jobs += [self._job(path, build.general) for path in [*general, build.table] if path]
        if not self._jobs:
            raise ArchError("every source is left out; add a general one, or mark one required")
        self._checked = folder / "checked.json"
        self._signature = json.dumps([(job.source, job.args) for job in self._jobs])

    def _job(self, source: str, batch: Batch) -> _Job:
        is_cuda = source.endswith(".cu")
        own = batch.defines if is_cuda or batch is not self._build.general else []
        defines = [f"-D{macro}" for macro in (*self._build.defines, *own)]
        args = {compiler: [*flags, *defines] for compiler, flags in self._args.items()}
        # An absolute path keeps the object of ../a.cu inside the job's folder.
        path = os.path.abspath(source)
        generated = [Path(path)]
        if is_cuda:
            args["nvcc"] += batch.nvcc_flags
            generated += [self._folder / FEATURES_HEADER, self._folder / f"{batch.key}.h"]
        name = f"{zlib.crc32(os.fsencode(batch.key + path)):08x}"
        return _Job(path, self._folder / "objects" / name, args, generated)

    def compile(
        self,
        compile_files: Callable[..., list[str]],
        workers: int,
        force: bool,
        options: dict[str, Any],
    ) -> list[str]:
        """The objects. `compile_files` and `options` are those of a distutils `compile` call.

        An edit rebuilds every file, as in setuptools, and a new plan only those that it affects.
        """
        include_dirs = [*(options.get("include_dirs") or []), *self._build.include_dirs]

        def run(job: _Job) -> list[str]:
            stamp = job.folder / "compiled.json"
            if not force and _is_newer(stamp, [*self._inputs, *job.generated]):
                args, objects = json.loads(stamp.read_bytes())
                if args == job.args and all(map(os.path.isfile, objects)):
                    return list(objects)
            job.folder.mkdir(parents=True, exist_ok=True)
            stamp.unlink(missing_ok=True)
            own = {
                "output_dir": str(job.folder),
                "include_dirs": list(include_dirs),
                "extra_postargs": {compiler: list(flags) for compiler, flags in job.args.items()},
            }
            objects = compile_files([job.source], **{**options, **own})
            for path in objects:
                isolate(path)
            write_if_changed(stamp, json.dumps([job.args, objects]))
            return objects

        self._checked.unlink(missing_ok=True)
        pool = ThreadPoolExecutor(workers)
        try:
            self._objects = [path for objects in pool.map(run, self._jobs) for path in objects]
        finally:
            pool.shutdown(cancel_futures=True)
        return self._link_order()

    def _link_order(self) -> list[str]:
        """General code first: where the linker must choose one copy, that serves every GPU."""
        return self._objects[self._declared :] + self._objects[: self._declared]

    def device_link(self, flags: Sequence[str]) -> str:
        """Link the relocatable device code of all objects, for the union of their images."""
        # torch always adds -dlto, which fails with a toolkit from PyPI: nvlink does not find its
        # libnvvm. Our objects have no LTO code, so only a library can need the flag.
        if all(flag == "-dlto" or flag.startswith(("-dlink", "-L")) for flag in flags):
            flags = [flag for flag in flags if flag != "-dlto"]
        output = str(self._folder / "dlink.o")
        command = [self._nvcc, *self._objects, "-o", output, *flags, *self._build.device_link_flags]
        if os.name != "nt":
            command += ["--compiler-options", "-fPIC"]
        compiler = _machine.variable("CC")
        if compiler and not any(flag.startswith(("-ccbin", "--compiler-bindir")) for flag in flags):
            command += ["-ccbin", compiler]
        print(shlex.join(command), flush=True)
        if subprocess.run(command, check=False).returncode != 0:
            raise ArchError("device linking failed; nvcc's message is above")
        return output

    def is_checked(self, linked: Path) -> bool:
        """Whether `linked` has passed the link check for this plan."""
        generated = [path for job in self._jobs for path in job.generated]
        return (
            _is_newer(self._checked, [linked, self._build.manifest, *generated])
            and self._checked.read_text(encoding="utf-8") == self._signature
        )

    def check(self, linked: Path) -> None:
        """Run the link check, unless setuptools found `linked` up to date and compiled nothing."""
        if self._objects:
            objects = map(Path, self._link_order())
            check_build(self._build.manifest, objects, linked, self._libraries, self._library_dirs)
            write_if_changed(self._checked, self._signature)


def _is_newer(output: Path, inputs: Iterable[Path]) -> bool:
    if not output.exists():
        return False
    built = output.stat().st_mtime_ns
    return all(path.exists() and path.stat().st_mtime_ns <= built for path in inputs)
