"""What setup.py and JIT builds share: which extensions get a plan, with which toolkit, and ROCm."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils import cpp_extension

from .. import _machine
from .._choose import choose, report
from .._rules.errors import ArchError, NotServedError
from .._rules.parse import ARCH_FLAG, ArchList
from .._rules.plan import Plan, make_plan
from .._rules.source import PathLike, Source


class Declared(NamedTuple):
    """What an extension says beyond torch's arguments."""

    sources: tuple[Source, ...] = ()
    rebuild_command: str = ""
    default: str | ArchList | None = None
    ptx: str | None = None


class Files(NamedTuple):
    paths: list[str]
    macros: list[str]  # under ROCm, where no plan gives them
    left_out: list[str]  # likewise


def files_of(sources: Iterable[PathLike | Source]) -> Files:
    """The files to give to torch. With CUDA that is all of them, so that an sdist has them all."""
    paths, left_out, present, absent = (list[str]() for _ in range(4))
    for each in sources:
        if not isinstance(each, Source):
            paths.append(os.fspath(each))
        elif torch.version.hip and _needs_nvidia(each):
            left_out += each.paths
            absent += each.defines_absent
        else:
            paths += each.paths
            present += each.defines
    macros = {macro.partition("=")[0]: macro for macro in (*absent, *present)}
    return Files(list(dict.fromkeys(paths)), [*macros.values()] * bool(torch.version.hip), left_out)


def plan_extension(
    name: str,
    declared: Declared,
    paths: Iterable[PathLike],
    nvcc_flags: Sequence[str],
    with_ninja: bool = True,
) -> Plan | None:
    """The extension's plan, or None if torch is to build it as it stands."""
    if not declared.sources and not any(os.fspath(path).endswith(".cu") for path in paths):
        return None
    if torch.version.hip:
        _report_rocm(name, declared.sources)
        return None
    if own := next(filter(ARCH_FLAG.search, nvcc_flags), None):
        if declared.sources:
            raise ArchError(f"{name} has Source objects, but it sets {own}")
        report([f"{name} does not use the arch list, because it sets {own}"])
        return None
    nvcc = _machine.torch_nvcc(with_ninja)
    if nvcc is None:
        if not torch.version.cuda:
            raise ArchError(f"{name} needs a CUDA build of torch, not {torch.__version__}")
        raise ArchError(f"{name} needs nvcc, and torch found none; set CUDA_HOME")
    if not with_ninja and _machine.variable("PYTORCH_NVCC"):
        report([f"torch reads PYTORCH_NVCC only with ninja, so {name} is built by {nvcc}"])
    _, arch_list, toolkit = choose(toolkit=nvcc, default=declared.default, ptx=declared.ptx)
    return make_plan(arch_list, toolkit, declared.sources)


def report_plan(name: str, plan: Plan) -> None:
    report(["\n".join([f"plan for {name}: {plan.summary()}", *plan.describe()])])


def need_a_source(
    name: str, declared: Declared, paths: Iterable[PathLike], plan: Plan | None
) -> None:
    """Refuse an extension that has nothing to compile."""
    named = {os.path.abspath(path) for source in declared.sources for path in source.paths}
    left = plan.built or set(map(os.path.abspath, paths)) - named if plan else list(paths)
    if declared.sources and not left:
        why = f" ({plan.groups[0].source}: {plan.groups[0].fit.reason})" if plan else ""
        raise NotServedError(f"every source is left out of {name}{why}")


def workers() -> int:
    jobs = _machine.variable("MAX_JOBS").strip()
    return int(jobs) if jobs.isdecimal() and int(jobs) else _machine.cpu_count()


def offer_toolkit() -> None:
    """Where torch found no toolkit, give it ours: it knows nothing of PyPI's."""
    if cpp_extension.CUDA_HOME is None and torch.version.cuda:
        with contextlib.suppress(ArchError):  # metadata needs none, and a build will say so
            found = _machine.find_nvcc()
            if nvcc := _machine.torch_nvcc() or (found and found.path):
                cpp_extension.CUDA_HOME = str(Path(nvcc).parent.parent)


def toolkit_folders(plan: Plan, libraries: Iterable[str], links: Path) -> _machine.Folders:
    """The toolkit's folders. PyPI's has only libcudart.so.13: `links` gets what -l looks for."""
    folders = _machine.toolkit_folders(str(plan.toolkit.nvcc))
    for name in (f"lib{library}.so" for library in libraries):
        link = links / name
        link.unlink(missing_ok=True)
        found = sorted(path for folder in folders.lib for path in Path(folder).glob(f"{name}*"))
        if found and all(path.name != name for path in found):
            links.mkdir(parents=True, exist_ok=True)
            link.symlink_to(found[0])
    return folders._replace(lib=[*folders.lib, str(links)])


def _needs_nvidia(source: Source) -> str:
    """Why it cannot be built for ROCm, or "" if it can."""
    needs = source.needs
    if needs.requires:
        return f"it requires NVIDIA's {' and '.join(needs.requires)}"
    if needs.archs or needs.gpus:
        return f"it is written for NVIDIA's {' '.join(map(str, needs.archs or needs.gpus))}"
    return f"it needs CUDA {needs.min_cuda[0]}.{needs.min_cuda[1]}" if needs.min_cuda else ""


def _report_rocm(name: str, sources: Sequence[Source]) -> None:
    lines = [f"{name} does not use the arch list, because torch is built for ROCm"]
    for source in sources:
        reason = _needs_nvidia(source)
        if reason and source.required:
            raise NotServedError(f"{source} is required, but torch is built for ROCm and {reason}")
        if source.op and not reason:
            raise ArchError(
                f"{source} is a row of a dispatch table, which knows only NVIDIA's GPUs, and torch "
                "is built for ROCm; there, give the file without op and variant"
            )
        lines += [f"  {source}  left out: {reason}"] if reason else []
    report(["\n".join(lines)])
