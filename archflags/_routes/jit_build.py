"""Build a JIT extension from its plan with ninja, with the flags that torch's `load` would use."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils import cpp_extension

from .. import _machine
from .._build.check import check_build
from .._build.generate import Build, write_if_changed
from .._build.isolate import isolate
from .._build.jobs import Job, asks_for_relocatable_code, is_newer, make_jobs
from .._choose import report
from .._rules.errors import ArchError
from .._rules.plan import Plan
from . import with_torch

_LIBRARIES = ("c10", "c10_cuda", "torch_cpu", "torch_cuda", "torch", "cudart")
_RULES = """
rule compile
  command = $compiler -MD -MF $out.d $flags -c $in -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = $compiler $in $flags -o $out
"""


class Options(NamedTuple):
    """As in torch, flags are text for ninja and the shell."""

    cflags: list[str]
    cuda_cflags: list[str]
    ldflags: list[str]
    include_dirs: list[str]
    is_standalone: bool
    verbose: bool


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes and threads out. The lock ends with its process, however that ends."""
    if sys.platform == "win32":
        raise ArchError("archflags has no JIT on Windows; give gencode_flags() to torch's load")
    import fcntl

    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "archflags.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def build(
    name: str, plan: Plan, paths: Sequence[str], folder: Path, options: Options, rebuild: str
) -> Path:
    """The linked file, up to date and proved."""
    cpp_extension.verify_ninja_availability()
    relocatable = asks_for_relocatable_code(options.cuda_cflags)
    generated, jobs = make_jobs(plan, name, paths, folder, rebuild, relocatable)
    toolkit = with_torch.toolkit_folders(plan, _LIBRARIES, folder / "lib")
    library_dirs = [*cpp_extension.library_paths(), *toolkit.lib]
    linked = folder / (name if options.is_standalone else f"{name}.so")
    objects = [folder / f"{job.name}.o" for job in jobs]
    steps = _compile_steps(name, plan, generated, jobs, options, toolkit.include)
    names = [path.name for path in objects]
    if relocatable:
        flags = [
            *_host_compiler(options),
            "-dlink",
            "-Xcompiler=-fPIC",
            *generated.device_link_flags,
        ]
        steps.append(_step("dlink.o", "link", names, _nvcc(plan), _quoted(flags)))
    compiler = cpp_extension.get_cxx_compiler()  # type: ignore[no-untyped-call]
    inputs = [*names, *["dlink.o"] * relocatable]
    steps.append(_step(linked.name, "link", inputs, compiler, _link_flags(options, library_dirs)))
    write_if_changed(folder / "build.ninja", "\n".join([_RULES, *steps]))

    stamp = folder / "checked"
    if options.verbose or not stamp.exists():
        with_torch.report_plan(name, plan)
        report(f"warning: {warning}" for warning in generated.warnings)
    _run_ninja(name, folder, names, options.verbose)
    if not is_newer(stamp, [*objects, linked, generated.manifest, folder / "build.ninja"]):
        stamp.unlink(missing_ok=True)
        for path in objects:
            isolate(str(path))
        _run_ninja(name, folder, [linked.name], options.verbose)
        check_build(generated.manifest, objects, linked, (), map(Path, library_dirs))
        stamp.touch()
    return linked


def _compile_steps(
    name: str,
    plan: Plan,
    generated: Build,
    jobs: Sequence[Job],
    options: Options,
    toolkit_includes: Sequence[str],
) -> list[str]:
    common = [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    if not options.is_standalone:
        common += [f"-DTORCH_EXTENSION_NAME={name}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    common += [f"-I{path}" for path in (*options.include_dirs, *generated.include_dirs)]
    python = sysconfig.get_path("include", scheme="posix_prefix")
    for path in (*cpp_extension.include_paths(), *toolkit_includes, python):
        common += ["-isystem", path]
    standard = [f"-std=c++{_standard()}"]
    cuda = [*_host_compiler(options), *cpp_extension.COMMON_NVCC_FLAGS, "-Xcompiler=-fPIC", "-x=cu"]
    # nvcc refuses a second -std, and the host compiler takes the last.
    cuda += [] if re.search(r"(^| )--?std[= ]", " ".join(options.cuda_cflags)) else standard
    steps = []
    for job in jobs:
        compiler, ours, theirs = (
            (_nvcc(plan), [*cuda, *job.nvcc_flags], options.cuda_cflags)
            if job.is_cuda
            else (cpp_extension.get_cxx_compiler(), ["-fPIC", *standard], options.cflags)  # type: ignore[no-untyped-call]
        )
        flags = _quoted([*common, *(f"-D{macro}" for macro in job.defines), *ours])
        steps.append(_step(f"{job.name}.o", "compile", [job.source], compiler, [*flags, *theirs]))
    return steps


def _link_flags(options: Options, library_dirs: Sequence[str]) -> list[str]:
    ours = [*(f"-L{path}" for path in library_dirs), *(f"-l{name}" for name in _LIBRARIES)]
    if options.is_standalone:
        ours += [word for path in library_dirs for word in ("-Xlinker", f"-rpath={path}")]
    else:
        ours += ["-ltorch_python", "-shared"]
    return [*options.ldflags, *_quoted(ours)]


def _nvcc(plan: Plan) -> str:
    return _machine.variable("PYTORCH_NVCC").strip() or _quoted([str(plan.toolkit.nvcc)])[0]


def _host_compiler(options: Options) -> list[str]:
    chosen = re.search(r"(^| )(-ccbin|--compiler-bindir)", " ".join(options.cuda_cflags))
    compiler = _machine.variable("CC")
    return ["-ccbin", compiler] if compiler and not chosen else []


def _standard() -> str:
    """The C++ standard that this torch's headers need. It tells CMake, and no function tells us."""
    config = Path(torch.utils.cmake_prefix_path, "Torch/TorchConfig.cmake")
    found = re.search(r"CXX_STANDARD (\d+)", config.read_text(encoding="utf-8"))
    if not found:
        raise ArchError(f"{config} does not name torch's C++ standard")
    return found[1]


def _step(
    output: str, rule: str, inputs: Iterable[str], compiler: str, flags: Sequence[str]
) -> str:
    paths = " ".join(re.sub(r"([$ :])", r"$\1", path) for path in inputs)
    words = " ".join(flag.strip() for flag in flags)
    return f"build {output}: {rule} {paths}\n  compiler = {compiler}\n  flags = {words}\n"


def _quoted(words: Iterable[str]) -> list[str]:
    return [shlex.quote(word).replace("$", "$$") for word in words]


def _run_ninja(name: str, folder: Path, targets: Sequence[str], verbose: bool) -> None:
    command = ["ninja", "-v", f"-j{with_torch.workers()}", *targets]
    output = None if verbose else subprocess.PIPE
    result = subprocess.run(
        command, cwd=folder, stdout=output, stderr=subprocess.STDOUT, check=False
    )
    if result.returncode != 0:
        # torch's type and words, which callers test for.
        raise RuntimeError(
            f"Error building extension '{name}': {os.fsdecode(result.stdout or b'')}"
        )
