"""Choose the list and the toolkit, and fit one to the other. Every route does so here."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from . import _machine
from ._rules.parse import ArchList, parse
from ._rules.resolve import add_newest_ptx, fit_to_toolkit, read_ptx, read_unsupported
from ._rules.toolkit import Toolkit, recorded_toolkit, release_on_pypi

ToolkitLike = Toolkit | str | tuple[int, int] | os.PathLike[str] | None


class Choice(NamedTuple):
    asked: ArchList  # as it was typed
    arch_list: ArchList  # as the toolkit builds it
    toolkit: Toolkit


def choose(
    text: str | ArchList | None = None,
    toolkit: ToolkitLike = None,
    *,
    origin: str = "the argument",
    dialect: str = "torch",
    unsupported: str | None = None,
    defines: Mapping[str, str] | None = None,
    default: str | ArchList | None = None,
    ptx: str | None = None,
    may_download: bool = False,
) -> Choice:
    """Each setting comes from its argument, else from CMake's `defines`, else from the machine.

    A project's `default` list comes before the visible GPUs, and loses the entries that the toolkit
    lacks. `toolkit` is a release such as "13.0" or the path of an nvcc. With no nvcc anywhere, the
    toolkit is the record of a release: the newest, or with `may_download` the one that PyPI should
    supply.
    """
    defines = defines or {}
    if unsupported is None:
        name = "ARCHFLAGS_UNSUPPORTED"
        mode = read_unsupported(defines.get(name) or _machine.variable(name))
    else:
        mode = read_unsupported(unsupported, "unsupported")
    if ptx is None:
        adds_ptx = read_ptx(defines.get("ARCHFLAGS_PTX", ""), "ARCHFLAGS_PTX")
    else:
        adds_ptx = read_ptx(ptx)
    if not isinstance(default, ArchList):
        default = parse("" if default is None else default, dialect, origin="the project's default")
    default = default or parse(defines.get("ARCHFLAGS_DEFAULT", ""), origin="ARCHFLAGS_DEFAULT")
    if not isinstance(text, ArchList):
        argument = parse("" if text is None else text, dialect, origin=origin)
        text = next(filter(None, _lists(argument, defines, default)))
        mode = "drop" if text is default else mode
    compiler = defines.get("CMAKE_CUDA_COMPILER")
    if toolkit is None and may_download:
        chosen = _toolkit_or_download(compiler, text)
    else:
        chosen = choose_toolkit((compiler or None) if toolkit is None else toolkit)
    fitted = fit_to_toolkit(text, chosen, _machine.visible_gpus, mode)
    return Choice(text, add_newest_ptx(fitted, chosen) if adds_ptx else fitted, chosen)


def report(notices: Iterable[str]) -> None:
    for notice in notices:
        print(f"archflags: {notice}", file=sys.stderr)


def _lists(argument: ArchList, defines: Mapping[str, str], default: ArchList) -> Iterator[ArchList]:
    """In order of precedence. The last is never empty."""
    yield argument
    yield parse(defines.get("ARCHFLAGS_ARCH_LIST", ""), origin="ARCHFLAGS_ARCH_LIST")
    for name in _machine.LIST_VARIABLES:
        yield _machine.parse_variable(name, defines.get(name) or _machine.variable(name))
    yield default
    if _machine.visible_gpus():
        fallback = parse("native", origin="the visible GPUs")
        notice = "TORCH_CUDA_ARCH_LIST is not set: building for the visible GPUs only"
    else:
        fallback = parse("common", origin="the default")
        notice = f"TORCH_CUDA_ARCH_LIST is not set and no GPU is visible: using common ({fallback})"
    yield ArchList(fallback.text, fallback.origin, fallback.entries, (notice,))


def choose_toolkit(toolkit: ToolkitLike) -> Toolkit:
    if toolkit is None:
        return _machine.default_toolkit()
    if isinstance(toolkit, Toolkit):
        return toolkit
    if isinstance(toolkit, tuple):  # as NVRTC reports its version
        return recorded_toolkit(".".join(map(str, toolkit)))
    if re.fullmatch(r"\s*[\d.]+\s*", str(toolkit)):
        return recorded_toolkit(str(toolkit))
    return _machine.read_toolkit(os.fspath(toolkit))


def _toolkit_or_download(compiler: str | None, asked: ArchList) -> Toolkit:
    """With a download as the alternative, a notice says why an nvcc was taken."""
    nvcc = _machine.Nvcc(compiler, "CMAKE_CUDA_COMPILER") if compiler else _machine.find_nvcc()
    if nvcc:
        notices = (*nvcc.notices, f"that nvcc comes from {nvcc.origin}")
        return _machine.read_toolkit(nvcc.path)._replace(notices=notices)
    # `native` names targets too, and they may need a later release.
    native = any(entry.name == "native" for entry in asked.entries)
    targets = [image.target for image in asked.images]
    return release_on_pypi(targets, _machine.visible_gpus() if native else ())
