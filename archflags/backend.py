"""A build backend for scikit-build-core projects that hold CUDA code. See docs/backend.md.

    [build-system]
    requires = ["archflags[backend]"]
    build-backend = "archflags.backend"

It settles the arch list, the toolkit and the number of jobs before anything is compiled. Metadata
and sdists need no nvcc and no GPU.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

from scikit_build_core import build as _scikit_build

from . import _machine
from ._choose import Choice, choose, report
from ._routes import cmake_arguments, pypi_toolkit, trial
from ._routes.pyproject import ConfigSettings, Project, read_project
from ._rules.declaration import Needs, VersionLike, Words
from ._rules.errors import ArchError
from ._rules.fit import fit_to_source
from ._rules.plan import Plan

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "planned_images",
]

_Settings = dict[str, str | list[str]]


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    return _requirements(_scikit_build.get_requires_for_build_wheel, config_settings)


def get_requires_for_build_editable(config_settings: ConfigSettings = None) -> list[str]:
    return _requirements(_scikit_build.get_requires_for_build_editable, config_settings)


def get_requires_for_build_sdist(config_settings: ConfigSettings = None) -> list[str]:
    return _scikit_build.get_requires_for_build_sdist(_passed_on(config_settings))


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _building(config_settings) as settings:
        return _scikit_build.build_wheel(wheel_directory, settings, metadata_directory)


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _building(config_settings) as settings:
        return _scikit_build.build_editable(wheel_directory, settings, metadata_directory)


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    return _scikit_build.build_sdist(sdist_directory, _passed_on(config_settings))


# scikit-build-core withholds these two hooks from projects whose metadata depends on the build.
if hasattr(_scikit_build, "prepare_metadata_for_build_wheel"):

    def prepare_metadata_for_build_wheel(
        metadata_directory: str, config_settings: ConfigSettings = None
    ) -> str:
        settings = _passed_on(config_settings)
        return _scikit_build.prepare_metadata_for_build_wheel(metadata_directory, settings)

    def prepare_metadata_for_build_editable(
        metadata_directory: str, config_settings: ConfigSettings = None
    ) -> str:
        settings = _passed_on(config_settings)
        return _scikit_build.prepare_metadata_for_build_editable(metadata_directory, settings)

    __all__ += ["prepare_metadata_for_build_editable", "prepare_metadata_for_build_wheel"]


def planned_images(
    config_settings: ConfigSettings = None,
    requires: Words = (),
    archs: Words | None = None,
    *,
    nearest: bool = False,
    prefer: Words | None = None,
    gpus: Words | None = None,
    min_cuda: VersionLike | None = None,
) -> list[str]:
    """The images that this build gives a source; empty if it would be left out.

    For a project's own backend, which can then ask for a build requirement only when it is needed.
    """
    with _errors_end_the_build():
        project = read_project(config_settings)
        if project.cuda is False:
            return []
        _, arch_list, toolkit = _settle(project)
        needs = Needs.read(requires, archs, nearest, prefer, gpus, min_cuda)
        fit = fit_to_source(arch_list, toolkit, needs)
        return [image.name for image in fit.images]


@contextlib.contextmanager
def _errors_end_the_build() -> Iterator[None]:
    """Frontends show what a hook prints, so end with the message and no traceback."""
    try:
        yield
    except ArchError as error:
        raise SystemExit(f"archflags: error: {error}") from None


def _passed_on(config_settings: ConfigSettings) -> _Settings:
    with _errors_end_the_build():
        return read_project(config_settings).other_settings


def _requirements(
    hook: Callable[[_Settings], list[str]], config_settings: ConfigSettings
) -> list[str]:
    with _errors_end_the_build():
        project = read_project(config_settings)
        toolkit = None if _uses_cuda(project) is False else _settle(project).toolkit
    download = [pypi_toolkit.requirement(toolkit)] if toolkit and not toolkit.nvcc else []
    return [*hook(project.settings), *download]


def _uses_cuda(project: Project) -> bool | None:
    """None if a trial cannot tell. With an nvcc at hand, none is needed."""
    if project.cuda is not None:
        return project.cuda
    if project.defines.get("CMAKE_CUDA_COMPILER") or _machine.find_nvcc():
        return True
    return trial.uses_cuda(project)


def _settle(project: Project, ptx: str | None = None) -> Choice:
    """Its toolkit has no nvcc if that has yet to come from PyPI."""
    return choose(
        project.option,
        origin="-C arch-list",
        defines=project.defines,
        default=project.default,
        ptx=project.ptx if ptx is None else ptx,
        may_download=True,
    )


@contextlib.contextmanager
def _building(config_settings: ConfigSettings) -> Iterator[_Settings]:
    """scikit-build-core's settings for a build, while the environment is set up for it."""
    with _errors_end_the_build():
        project = read_project(config_settings)
        jobs, why = _jobs(project)
        # Where a trial fails for another reason, the build itself will show it.
        if _uses_cuda(project):
            summary, variables = _set_up_cuda(project)
        else:
            summary, variables = "building without CUDA", cmake_arguments.with_defines(project, {})
    report([summary, f"{jobs} job(s) at a time, {why}"])
    with _environment({**variables, "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs)}):
        yield project.settings


def _set_up_cuda(project: Project) -> tuple[str, dict[str, str]]:
    """What was chosen, in words, and the environment that hands it to CMake."""
    _, arch_list, toolkit = _settle(project)
    if toolkit.nvcc is None:
        wanted = pypi_toolkit.requirement(toolkit)
        raise ArchError(
            "there is no nvcc in CUDACXX, CUDA_HOME or PATH, and a build without isolation "
            f'downloads nothing. Install one: pip install "{wanted}"'
        )
    summary = Plan(arch_list, toolkit, ()).summary()
    if not project.has_list:
        summary = "\n  note: ".join([f"CMake chooses the list, with {toolkit}", *toolkit.notices])
    without_ptx = _settle(project, ptx="").arch_list
    return summary, cmake_arguments.for_cuda(project, without_ptx, toolkit.nvcc)


def _jobs(project: Project) -> tuple[int, str]:
    for name in ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS"):
        if value := _machine.variable(name).strip():
            if not value.isdecimal() or int(value) == 0:
                raise ArchError(f"{name} is {value!r}; give a number of jobs, or unset it")
            return int(value), f"from {name}"
    processors, free = _machine.cpu_count(), _machine.free_memory()
    if free is None or free / 2**30 >= processors * project.gib_per_job:
        return processors, "one for each processor"
    why = f"for {free / 2**30:.1f} GiB of free memory at {project.gib_per_job:g} GiB each"
    return max(1, int(free / 2**30 / project.gib_per_job)), why


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """CMake inherits these; a frontend that calls several hooks in one process must not."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
