"""torch.utils.cpp_extension's builders, with flags for each source.

They accept all that torch's do, and `archflags.Source` objects among the sources. See
docs/setup-py.md and docs/jit.md. Nothing else that is public in archflags imports torch.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import setuptools
import torch
from setuptools.errors import SetupError
from torch.utils import cpp_extension as _torch

from ._choose import report
from ._routes import with_torch
from ._routes.jit import load, load_inline
from ._routes.setuptools import CompileArgs, ExtensionBuild
from ._routes.with_torch import Declared
from ._rules.errors import ArchError, NotServedError
from ._rules.parse import ArchList
from ._rules.plan import Plan
from ._rules.source import PathLike, Source

__all__ = ["BuildExtension", "CUDAExtension", "load", "load_inline"]

# Our builder takes this flag out. Any other would build every Source for the whole list, and
# succeed; with the flag it stops, and the name of the missing file says why.
_TRIPWIRE = "--pre-include=use-BuildExtension-from-archflags.cpp_extension"
# In `extra_compile_args`, it tells the compiler which extension a call is for.
_NAME_KEY = "archflags"


def CUDAExtension(
    name: str,
    sources: Iterable[PathLike | Source],
    *args: Any,
    rebuild_command: str = "",
    default: str | ArchList | None = None,
    ptx: str | None = None,
    **kwargs: Any,
) -> setuptools.Extension:
    """torch's CUDAExtension. It needs no GPU and no nvcc until the extension is built.

    `rebuild_command` appears in dispatch errors, with `{list}` replaced by a list that would do.
    `default` is the list when the user gives none, and `ptx="newest"` adds PTX for its highest GPU.
    """
    if isinstance(sources, str):
        raise TypeError(f"sources must be a list, not the string {sources!r}")
    sources = list(sources)
    declared = tuple(source for source in sources if isinstance(source, Source))
    paths, macros, left_out = with_torch.files_of(sources)
    with_torch.offer_toolkit()
    extension: Any
    if _torch.CUDA_HOME is None and not torch.version.hip:
        # torch's function raises without a toolkit, even if only metadata is wanted.
        known = {key: value for key, value in kwargs.items() if not key.startswith("dlink")}
        extension = setuptools.Extension(name, paths, *args, **known)
    else:
        extension = _torch.CUDAExtension(name, paths, *args, **kwargs)  # type: ignore[no-untyped-call]
    parts = (macro.partition("=") for macro in macros)
    added = [(macro, value if equals else "1") for macro, equals, value in parts]
    extension.define_macros = [*extension.define_macros, *added]
    extension.depends = [*extension.depends, *left_out]
    if declared and not torch.version.hip:
        extension.extra_compile_args = _long_form(extension.extra_compile_args)
        extension.extra_compile_args["nvcc"].append(_TRIPWIRE)
    extension._archflags = Declared(declared, rebuild_command, default, ptx)
    return extension  # type: ignore[no-any-return]


class BuildExtension(_torch.BuildExtension):
    """torch's BuildExtension, which also plans each CUDA extension and checks it after linking."""

    _awaits_torch = False

    def build_extensions(self) -> None:
        self._plans: dict[str, Plan] = {}
        self._builds: dict[str, ExtensionBuild] = {}
        self._device_link_flags: dict[str, list[str] | None] = {}
        try:
            wanted = [extension for extension in self.extensions if self._prepare(extension)]
        except ArchError as error:
            raise SetupError(f"archflags: {error}") from None
        # torch would refuse device linking without ninja, and with it link each file on its own.
        # It also edits the extensions, which a second build in this process must not see.
        self.extensions = [copy.copy(extension) for extension in wanted]
        for extension in self.extensions:
            if extension.name in self._plans:
                args = _long_form(extension.extra_compile_args)
                args["nvcc"] = [flag for flag in args["nvcc"] if flag != _TRIPWIRE]
                self._device_link_flags[extension.name] = args.pop("nvcc_dlink", None)
                extension.extra_compile_args = args
        self._awaits_torch = True
        try:
            super().build_extensions()
        finally:
            self.extensions = wanted

    def check_extensions_list(self, extensions: Any) -> None:
        """setuptools calls this after torch has set the compiler up, and before the first build.

        Put here, the plan stands between torch's `compile` and whatever a subclass wraps around it.
        So the wrapper runs as under torch: once for each extension, in the thread that builds it.
        """
        super().check_extensions_list(extensions)
        if self._awaits_torch:
            self._awaits_torch = False
            compiler: Any = self.compiler
            compiler.compile = functools.partial(self._compile_by_plan, compiler.compile)

    def build_extension(self, ext: setuptools.Extension) -> None:
        if ext.name not in self._plans:
            super().build_extension(ext)
            return
        try:
            self._build_planned(ext, self._plans[ext.name])
        except ArchError as error:
            raise SetupError(f"archflags: {ext.name}: {error}") from None

    def _prepare(self, ext: Any) -> bool:
        """Plan an extension. Returns False for an optional one that has nothing to build."""
        try:
            if plan := _plan(ext, self.use_ninja):
                self._plans[ext.name] = plan
            return True
        except NotServedError as error:
            if not ext.optional:
                raise NotServedError(f"{error}. With optional=True it would be skipped.") from None
            report([f"{ext.name} is optional, and is not built: {error}"])
            # An earlier list may have left one, which would be packaged.
            Path(self.get_ext_fullpath(ext.name)).unlink(missing_ok=True)
            return False

    def _build_planned(self, ext: Any, plan: Plan) -> None:
        folder = Path(self.build_temp, "archflags", ext.name).resolve()
        # torch knows one layout, under the folder above nvcc, even if nvcc is a link or a wrapper.
        toolkit = with_torch.toolkit_folders(plan, ext.libraries, folder / "lib")
        ext.include_dirs = [*ext.include_dirs, *toolkit.include]
        ext.library_dirs = [*ext.library_dirs, *toolkit.lib]
        ext.extra_compile_args = {**_long_form(ext.extra_compile_args), _NAME_KEY: [ext.name]}
        build = ExtensionBuild(plan, ext, folder, _declared(ext).rebuild_command)
        self._builds[ext.name] = build

        def link(objects: list[str], *args: Any, **options: Any) -> None:
            ours, flags = build.objects(), self._device_link_flags[ext.name]
            device_link = [] if flags is None else [build.device_link(flags)]
            ordered = list(dict.fromkeys([*ours, *device_link, *objects]))
            link_files(ordered, *args, **options)

        linked = Path(self.get_ext_fullpath(ext.name))
        # Copies, because `build_ext --parallel` builds several extensions with one compiler.
        builder: Any = copy.copy(self)
        builder.force = self.force or not build.is_checked(linked)
        builder.compiler = copy.copy(self.compiler)
        link_files, builder.compiler.link_shared_object = builder.compiler.link_shared_object, link
        builder.compiler.force = True
        super(BuildExtension, builder).build_extension(ext)
        build.check(linked)

    def _compile_by_plan(
        self,
        compile_files: Callable[..., list[str]],
        sources: list[str],
        *args: Any,
        **options: Any,
    ) -> list[str]:
        given = options.get("extra_postargs")
        if not isinstance(given, dict) or _NAME_KEY not in given:
            return compile_files(sources, *args, **options)
        options["extra_postargs"] = {key: given[key] for key in given if key != _NAME_KEY}
        # Without ninja, torch's compiler changes its own settings for each file.
        workers = with_torch.workers() if self.use_ninja else 1
        # With ninja, torch sets `force` and leaves it to ninja to skip what is up to date.
        build = self._builds[given[_NAME_KEY][0]]
        return build.compile(compile_files, sources, workers, bool(self.force), options)


def _declared(extension: setuptools.Extension) -> Declared:
    return getattr(extension, "_archflags", Declared())


def _plan(extension: setuptools.Extension, with_ninja: bool = True) -> Plan | None:
    """The extension's plan, or None if torch is to build it unchanged."""
    name, declared = extension.name, _declared(extension)
    flags = _long_form(extension.extra_compile_args)["nvcc"]
    plan = with_torch.plan_extension(name, declared, extension.sources, flags, with_ninja)
    if plan:
        with_torch.report_plan(name, plan)
    with_torch.need_a_source(name, declared, extension.sources, plan)
    return plan


def _long_form(args: Any) -> CompileArgs:
    """A copy of `extra_compile_args`. torch gives a plain list to both compilers."""
    by_compiler = args if isinstance(args, dict) else {"cxx": args, "nvcc": args}
    return {name: list(flags) for name, flags in {"cxx": [], "nvcc": [], **by_compiler}.items()}
