"""`CUDAExtension` and `BuildExtension` of torch.utils.cpp_extension, with flags for each source.

They accept all that torch's do, and `archflags.Source` objects among the sources. See
docs/setup-py.md. This is the only module of archflags that imports torch.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import setuptools
import torch
from setuptools.errors import SetupError
from torch.utils import cpp_extension as _torch

from . import _machine
from ._choose import choose, report
from ._routes.setuptools import CompileArgs, ExtensionBuild
from ._rules.errors import ArchError
from ._rules.parse import ARCH_FLAG
from ._rules.plan import PathLike, Plan, Source, make_plan

__all__ = ["BuildExtension", "CUDAExtension"]

# Our builder takes this flag out. Any other would build every Source for the whole list, and
# succeed; with the flag it stops, and the name of the missing file says why.
_TRIPWIRE = "--pre-include=use-BuildExtension-from-archflags.cpp_extension"


class _Declared(NamedTuple):
    sources: tuple[Source, ...] = ()
    rebuild_command: str = ""


def CUDAExtension(
    name: str,
    sources: Iterable[PathLike | Source],
    *args: Any,
    rebuild_command: str = "",
    **kwargs: Any,
) -> setuptools.Extension:
    """torch's CUDAExtension. It looks for no GPU and no nvcc until the extension is built.

    `rebuild_command` appears in dispatch errors, with `{list}` replaced by a list that would do.
    """
    if isinstance(sources, str):
        raise TypeError(f"sources must be a list, not the string {sources!r}")
    sources = list(sources)
    declared = tuple(source for source in sources if isinstance(source, Source))
    groups = (each.paths if isinstance(each, Source) else [os.fspath(each)] for each in sources)
    # Every file is listed, built or not, so that an sdist has them all.
    paths = list(dict.fromkeys(path for group in groups for path in group))
    extension: Any
    if _torch.CUDA_HOME is None and not torch.version.hip:
        # torch's function raises without a toolkit, even if only metadata is wanted.
        known = {key: value for key, value in kwargs.items() if not key.startswith("dlink")}
        extension = setuptools.Extension(name, paths, *args, **known)
    else:
        extension = _torch.CUDAExtension(name, paths, *args, **kwargs)  # type: ignore[no-untyped-call]
    if declared:
        extension.extra_compile_args = _long_form(extension.extra_compile_args)
        extension.extra_compile_args["nvcc"].append(_TRIPWIRE)
    extension._archflags = _Declared(declared, rebuild_command)
    return extension  # type: ignore[no-any-return]


class BuildExtension(_torch.BuildExtension):
    """torch's BuildExtension, which also plans each CUDA extension and checks it after linking."""

    def build_extensions(self) -> None:
        try:
            self._plans = {each.name: plan for each in self.extensions if (plan := _plan(each))}
        except ArchError as error:
            raise SetupError(f"archflags: {error}") from None
        # torch would refuse device linking without ninja, and with it link each file on its own.
        # It also edits the extensions, which a second build in this process must not see.
        extensions = self.extensions
        self.extensions = [copy.copy(extension) for extension in extensions]
        self._device_link_flags = {}
        for extension in self.extensions:
            if extension.name in self._plans:
                args: CompileArgs = _long_form(extension.extra_compile_args)
                args["nvcc"] = [flag for flag in args["nvcc"] if flag != _TRIPWIRE]
                self._device_link_flags[extension.name] = args.pop("nvcc_dlink", None)
                extension.extra_compile_args = args
        try:
            super().build_extensions()
        finally:
            self.extensions = extensions

    def build_extension(self, ext: setuptools.Extension) -> None:
        if ext.name not in self._plans:
            super().build_extension(ext)
            return
        try:
            self._build_planned(ext, self._plans[ext.name])
        except ArchError as error:
            raise SetupError(f"archflags: {ext.name}: {error}") from None

    def _build_planned(self, ext: Any, plan: Plan) -> None:
        # torch takes the folder above nvcc for the toolkit, even if nvcc is a link or a wrapper.
        toolkit = Path(_machine.toolkit_bin(str(plan.toolkit.nvcc))).parent
        if toolkit != Path(str(_torch.CUDA_HOME)).resolve():
            ext.include_dirs = [*ext.include_dirs, str(toolkit / "include")]
            ext.library_dirs = [*ext.library_dirs, str(toolkit / "lib64"), str(toolkit / "lib")]
        folder = Path(self.build_temp, "archflags", ext.name).resolve()
        build = ExtensionBuild(plan, ext, folder, _declared(ext).rebuild_command)

        def compile_by_plan(_sources: list[str], **options: Any) -> list[str]:
            # Without ninja, torch's compiler changes its own settings for each file.
            workers = _workers() if self.use_ninja else 1
            # With ninja, torch sets `force` and leaves it to ninja to skip what is up to date.
            objects = build.compile(self.compiler.compile, workers, bool(self.force), options)
            flags = self._device_link_flags[ext.name]
            return objects if flags is None else [*objects, build.device_link(flags)]

        linked = Path(self.get_ext_fullpath(ext.name))
        # Copies, because `build_ext --parallel` builds several extensions with one compiler.
        builder: Any = copy.copy(self)
        builder.force = self.force or not build.is_checked(linked)
        builder.compiler = copy.copy(self.compiler)
        builder.compiler.compile = compile_by_plan
        builder.compiler.force = True
        super(BuildExtension, builder).build_extension(ext)
        build.check(linked)


def _declared(extension: setuptools.Extension) -> _Declared:
    return getattr(extension, "_archflags", _Declared())


def _plan(extension: setuptools.Extension) -> Plan | None:
    """The extension's plan, or None if torch is to build it unchanged."""
    sources = _declared(extension).sources
    if not sources and not any(os.fspath(path).endswith(".cu") for path in extension.sources):
        return None
    own_flags = [f for f in _long_form(extension.extra_compile_args)["nvcc"] if ARCH_FLAG.search(f)]
    if torch.version.hip or own_flags:
        obstacle = "torch is built for ROCm" if torch.version.hip else f"it sets {own_flags[0]}"
        if sources:
            raise ArchError(f"{extension.name} has Source objects, but {obstacle}")
        report([f"{extension.name} does not use the arch list, because {obstacle}"])
        return None
    nvcc = _machine.torch_nvcc()
    if nvcc is None:
        if not torch.version.cuda:
            raise ArchError(
                f"{extension.name} needs a CUDA build of torch, not {torch.__version__}"
            )
        raise ArchError(f"{extension.name} needs nvcc, and torch found none; set CUDA_HOME")
    _, arch_list, toolkit = choose(toolkit=nvcc)
    plan = make_plan(arch_list, toolkit, sources)
    report(["\n".join([f"plan for {extension.name}: {plan.summary()}", *plan.describe()])])
    return plan


def _long_form(args: Any) -> CompileArgs:
    """A copy of `extra_compile_args`. torch gives a plain list to both compilers."""
    by_compiler = args if isinstance(args, dict) else {"cxx": args, "nvcc": args}
    return {name: list(flags) for name, flags in {"cxx": [], "nvcc": [], **by_compiler}.items()}


def _workers() -> int:
    jobs = _machine.variable("MAX_JOBS").strip()
    return int(jobs) if jobs.isdecimal() and int(jobs) else _machine.cpu_count()
