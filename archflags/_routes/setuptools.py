"""Compile one setuptools extension from its plan, through the compiler that torch has set up."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .. import _machine
from .._build.check import check_build
from .._build.generate import write_if_changed
from .._build.isolate import isolate
from .._build.jobs import Job, asks_for_relocatable_code, is_newer, make_jobs
from .._choose import report
from .._rules.errors import ArchError
from .._rules.plan import Plan

# torch's `extra_compile_args` in its long form, with the keys "cxx" and "nvcc".
CompileArgs = dict[str, list[str]]


class ExtensionBuild:
    def __init__(self, plan: Plan, extension: Any, folder: Path, rebuild_command: str) -> None:
        args: CompileArgs = extension.extra_compile_args
        relocatable = asks_for_relocatable_code(args["nvcc"])
        self._build, self._jobs = make_jobs(
            plan, extension.name, extension.sources, folder, rebuild_command, relocatable
        )
        report(f"warning: {warning}" for warning in self._build.warnings)
        self._folder, self._nvcc, self._extension = folder, str(plan.toolkit.nvcc), extension
        self._inputs = [Path(path) for path in (*extension.sources, *extension.depends)]
        self._objects: dict[str, list[str]] = {}
        self._checked = folder / "checked.json"
        self._signature = json.dumps([args, self._jobs], default=str)

    def compile(
        self,
        compile_files: Callable[..., list[str]],
        sources: Iterable[str],
        workers: int,
        force: bool,
        options: dict[str, Any],
    ) -> list[str]:
        """The objects of some sources. `compile_files` and `options` are a distutils `compile`'s.

        An edit rebuilds every file, as in setuptools, and a new plan only those that it affects.
        """
        include_dirs = [*(options.get("include_dirs") or []), *self._build.include_dirs]

        def run(job: Job) -> None:
            defines = [f"-D{macro}" for macro in job.defines]
            args = {name: [*flags, *defines] for name, flags in options["extra_postargs"].items()}
            args["nvcc"] += job.nvcc_flags
            # Each has a folder, and so with ninja a build file, of its own.
            stamp = self._folder / "objects" / job.name / "compiled.json"
            if not force and is_newer(stamp, [*self._inputs, Path(job.source), *job.headers]):
                earlier, self._objects[job.name] = json.loads(stamp.read_bytes())
                if earlier == args and all(map(os.path.isfile, self._objects[job.name])):
                    return
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.unlink(missing_ok=True)
            own = {
                "output_dir": str(stamp.parent),
                "include_dirs": list(include_dirs),
                "extra_postargs": {name: list(flags) for name, flags in args.items()},
            }
            self._objects[job.name] = compile_files([job.source], **{**options, **own})
            for path in self._objects[job.name]:
                isolate(path)
            write_if_changed(stamp, json.dumps([args, self._objects[job.name]]))

        # A subclass may ask for one file at a time. The table then goes with the first.
        wanted = set(map(os.path.abspath, sources))
        first = os.path.abspath(self._extension.sources[0])
        jobs = [job for job in self._jobs if (job.declared or first) in wanted]
        self._checked.unlink(missing_ok=True)
        pool = ThreadPoolExecutor(workers)
        try:
            list((pool.map if workers > 1 else map)(run, jobs))
        finally:
            pool.shutdown(cancel_futures=True)
        return [path for job in jobs for path in self._objects[job.name]]

    def objects(self) -> list[str]:
        """All of them, in link order."""
        if missing := [job.source for job in self._jobs if job.name not in self._objects]:
            raise ArchError(
                f"{missing[0]} was not compiled by the plan; a subclass that wraps the compiler's "
                "`compile` must pass on every source, and every key of `extra_postargs`"
            )
        return [path for job in self._jobs for path in self._objects[job.name]]

    def device_link(self, flags: Sequence[str]) -> str:
        """Link the relocatable device code of all objects, for the union of their images."""
        # torch always adds -dlto, which fails with a toolkit from PyPI: nvlink does not find its
        # libnvvm. Our objects have no LTO code, so only a library can need the flag.
        if all(flag == "-dlto" or flag.startswith(("-dlink", "-L")) for flag in flags):
            flags = [flag for flag in flags if flag != "-dlto"]
        output = str(self._folder / "dlink.o")
        command = [
            self._nvcc,
            *self.objects(),
            "-o",
            output,
            *flags,
            *self._build.device_link_flags,
        ]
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
        """Whether `linked` has passed the proofs for this plan."""
        generated = [path for job in self._jobs for path in (Path(job.source), *job.headers)]
        return (
            is_newer(self._checked, [linked, self._build.manifest, *generated])
            and self._checked.read_text(encoding="utf-8") == self._signature
        )

    def check(self, linked: Path) -> None:
        """Run the proofs, unless setuptools found `linked` up to date and compiled nothing."""
        if self._objects:
            # Projects put linker options among these too.
            libraries = filter(Path.is_file, map(Path, self._extension.extra_objects))
            folders = map(Path, self._extension.library_dirs)
            check_build(self._build.manifest, map(Path, self.objects()), linked, libraries, folders)
            write_if_changed(self._checked, self._signature)
