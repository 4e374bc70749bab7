"""`load` and `load_inline`: torch's, with `Source` objects. See docs/jit.md."""

from __future__ import annotations

import copy
import hashlib
import importlib.util
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from .. import _machine
from .._build.generate import write_if_changed
from .._build.table import cpp_string
from .._rules.errors import ArchError
from .._rules.parse import ArchList
from .._rules.source import PathLike, Source
from . import with_torch
from .jit_build import Options, build, locked

Flags = Sequence[str] | None

_REBUILD = 'run again with TORCH_CUDA_ARCH_LIST="{list}"'
_CUDA_HEADERS = "#include <torch/types.h>\n#include <cuda.h>\n#include <cuda_runtime.h>\n"
# What this process has loaded under each name. A library cannot be loaded again once it changes.
_versions: defaultdict[str, dict[str, int]] = defaultdict(dict)


def load(
    name: str,
    sources: PathLike | Source | Iterable[PathLike | Source],
    extra_cflags: Flags = None,
    extra_cuda_cflags: Flags = None,
    extra_sycl_cflags: Flags = None,
    extra_ldflags: Flags = None,
    extra_include_paths: Sequence[PathLike] | None = None,
    build_directory: PathLike | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
    *,
    rebuild_command: str = "",
    default: str | ArchList | None = None,
    ptx: str | None = None,
) -> Any:
    """Build an extension if anything has changed, prove it, and load it."""
    if is_python_module and is_standalone:
        raise ArchError("is_python_module and is_standalone exclude each other")
    given = [sources] if isinstance(sources, str | os.PathLike | Source) else list(sources)
    own = tuple(each for each in given if isinstance(each, Source))
    declared = with_torch.Declared(own, rebuild_command or _REBUILD, default, ptx)
    paths, macros, _ = with_torch.files_of(given)
    cflags = [*(extra_cflags or ()), *(f"-D{macro}" for macro in macros)]
    cuda_cflags, ldflags = list(extra_cuda_cflags or ()), list(extra_ldflags or ())
    includes = [os.path.abspath(path) for path in extra_include_paths or ()]
    with_torch.offer_toolkit()
    plan = with_torch.plan_extension(name, declared, paths, cuda_cflags)
    with_torch.need_a_source(name, declared, paths, plan)
    if plan is None:
        theirs: Any = cpp_extension.load
        return theirs(
            name,
            paths,
            extra_cflags=cflags,
            extra_cuda_cflags=cuda_cflags,
            extra_ldflags=ldflags,
            extra_include_paths=includes,
            build_directory=build_directory and os.fspath(build_directory),
            verbose=verbose,
            with_cuda=with_cuda,
            is_python_module=is_python_module,
            is_standalone=is_standalone,
            keep_intermediates=keep_intermediates,
            **({"extra_sycl_cflags": extra_sycl_cflags} if extra_sycl_cflags else {}),
            **({} if with_sycl is None else {"with_sycl": with_sycl}),
        )

    options = Options(cflags, cuda_cflags, ldflags, includes, is_standalone, verbose)
    target = (plan.arch_list.images, plan.toolkit.version, plan.toolkit.nvcc)
    built = [path for path in paths if os.path.isfile(path)]
    state: list[object] = [
        target,
        plan.describe(),
        plan.defines,
        options._replace(verbose=False),
        paths,
    ]
    state += [Path(path).read_bytes() for path in built]
    root = _folder(name, build_directory)
    versions = _versions[name]
    version = versions.setdefault(_digest([root, state]), len(versions))
    name = f"{name}_v{version}" if version else name
    # A folder for each list and toolkit, so that processes with different GPUs keep their builds.
    folder = root / f"{name}-{_digest([target, [group.fit.images for group in plan.groups]])}"
    with locked(folder):
        path = str(build(name, plan, paths, folder, options, declared.rebuild_command))
        if is_python_module:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
        if not is_standalone:
            torch.ops.load_library(path)  # type: ignore[no-untyped-call]
        return path


def load_inline(
    name: str,
    cpp_sources: str | Iterable[str],
    cuda_sources: str | Source | Iterable[str | Source] | None = None,
    sycl_sources: str | Sequence[str] | None = None,
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    extra_cflags: Flags = None,
    extra_cuda_cflags: Flags = None,
    extra_sycl_cflags: Flags = None,
    extra_ldflags: Flags = None,
    extra_include_paths: Sequence[PathLike] | None = None,
    build_directory: PathLike | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    **settings: Any,
) -> Any:
    """As `load`, from text. A `Source` among `cuda_sources` holds text too, or names files."""
    if sycl_sources or extra_sycl_cflags or with_sycl:
        raise ArchError("archflags builds no SYCL; use torch's load_inline")
    folder = _folder(name, build_directory)

    def saved(file: str, header: str, texts: Iterable[str]) -> str:
        write_if_changed(folder / file, header * (not no_implicit_headers) + "\n".join(texts))
        return str(folder / file)

    cpp = [cpp_sources] if isinstance(cpp_sources, str) else list(cpp_sources)
    if functions is not None:
        cpp += _bindings(functions, with_pytorch_error_handling)
    cuda = [cuda_sources] if isinstance(cuda_sources, str | Source) else list(cuda_sources or ())
    with locked(folder):
        sources: list[str | Source] = [saved("main.cpp", "#include <torch/extension.h>\n", cpp)]
        if general := [each for each in cuda if isinstance(each, str) and each]:
            sources.append(saved("cuda.cu", _CUDA_HEADERS, general))
        # One text in several declarations is one file.
        numbers: dict[str, int] = {}
        for source in (copy.copy(each) for each in cuda if isinstance(each, Source)):
            source.paths = tuple(
                saved(
                    f"cuda_{numbers.setdefault(each, len(numbers) + 1)}.cu", _CUDA_HEADERS, [each]
                )
                if re.search(r"[\n;{]", each)
                else each
                for each in source.paths
            )
            sources.append(source)
        return load(
            name,
            sources,
            extra_cflags,
            extra_cuda_cflags,
            extra_ldflags=extra_ldflags,
            extra_include_paths=extra_include_paths,
            build_directory=folder,
            verbose=verbose,
            with_cuda=with_cuda,
            is_python_module=is_python_module,
            keep_intermediates=keep_intermediates,
            **settings,
        )


def _bindings(functions: str | Sequence[str] | Mapping[str, str], wrapped: bool) -> list[str]:
    names = [functions] if isinstance(functions, str) else functions
    lines = ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {"]
    for name in dict.fromkeys(names):
        function = f"torch::wrap_pybind_function({name})" if wrapped else name
        text = names[name] if isinstance(names, Mapping) else name
        lines.append(f"m.def({cpp_string(name)}, {function}, {cpp_string(text)});")
    return [*lines, "}"]


def _folder(name: str, given: PathLike | None) -> Path:
    """The folder that torch would choose."""
    if given:
        return Path(given).resolve()
    if root := _machine.variable("TORCH_EXTENSIONS_DIR"):
        return Path(root, name).resolve()
    python = f"py{sys.version_info.major}{sys.version_info.minor}{getattr(sys, 'abiflags', '')}"
    hip, cuda = torch.version.hip, torch.version.cuda
    device = f"rocm{hip}" if hip else f"cu{cuda}" if cuda else "cpu"
    return Path(cpp_extension.get_default_build_root(), f"{python}_{device.replace('.', '')}", name)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="surrogateescape")).hexdigest()[:12]
