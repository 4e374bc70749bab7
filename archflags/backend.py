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
import shlex
from collections.abc import Callable, Iterator

from scikit_build_core import build as _scikit_build

from . import _machine
from ._build.generate import CMAKE_DIR
from ._choose import Choice, choose, report
from ._routes import pypi_toolkit
from ._routes.cmake.script import is_true
from ._routes.cmake.settings import VARIABLE
from ._routes.cmake.variable import spell
from ._routes.pyproject import ConfigSettings, Project, read_project
from ._rules.declaration import Needs, VersionLike, Words
from ._rules.errors import ArchError
from ._rules.fit import fit_to_source
from ._rules.parse import spell_entries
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
# What the cache of a kept build folder may hold from an earlier build.
_REMEMBERED = (
    "ARCHFLAGS_ARCH_LIST",
    "ARCHFLAGS_DEFAULT",
    "ARCHFLAGS_PTX",
    "ARCHFLAGS_UNSUPPORTED",
    "TORCH_CUDA_ARCH_LIST",
    VARIABLE,
)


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
        _, arch_list, toolkit = _settle(read_project(config_settings))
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
        toolkit = _settle(project).toolkit
    download = [] if toolkit.nvcc else [pypi_toolkit.requirement(toolkit)]
    return [*hook(_with_new_cmake(project)), *download]


def _settle(project: Project) -> Choice:
    """Its toolkit has no nvcc if that has yet to come from PyPI."""
    return choose(
        project.option,
        origin="-C arch-list",
        defines=project.defines,
        default=project.default,
        may_download=True,
    )


def _with_new_cmake(project: Project) -> _Settings:
    """An older CMake would ignore the variable through which the build gets its list."""
    settings = {**project.other_settings, **project.cmake_floor}
    for name in project.cmake_floor:
        settings.pop(f"skbuild.{name}", None)
    return settings


@contextlib.contextmanager
def _building(config_settings: ConfigSettings) -> Iterator[_Settings]:
    """scikit-build-core's settings for a build, while the environment is set up for it."""
    with _errors_end_the_build():
        project = read_project(config_settings)
        _, arch_list, toolkit = _settle(project)
        if toolkit.nvcc is None:
            wanted = pypi_toolkit.requirement(toolkit)
            raise ArchError(
                "there is no nvcc in CUDACXX, CUDA_HOME or PATH, and a build without isolation "
                f'downloads nothing. Install one: pip install "{wanted}"'
            )
        jobs, why = _jobs(project)
    summary = Plan(arch_list, toolkit, ()).summary()
    if not project.has_list:
        summary = "\n  note: ".join(
            [f"CMake will choose the list, with {toolkit}", *toolkit.notices]
        )
    report([summary, f"{jobs} job(s) at a time, {why}"])

    # Including the module in project() serves projects that never mention archflags too, and
    # shields find_package(Torch) wherever it stands.
    includes = [project.defines.get("CMAKE_PROJECT_TOP_LEVEL_INCLUDES", "")]
    includes.append((CMAKE_DIR / "detail/backend.cmake").as_posix())
    defines = {
        "_ARCHFLAGS_NVCC": toolkit.nvcc,
        "CMAKE_PROJECT_TOP_LEVEL_INCLUDES": ";".join(filter(None, includes)),
    }
    variables = {"CMAKE_BUILD_PARALLEL_LEVEL": str(jobs)}
    # With no list from anyone, CMakeLists.txt may have a fallback.
    if project.has_list:
        variables["TORCH_CUDA_ARCH_LIST"] = str(arch_list)
        defines["ARCHFLAGS_ARCH_LIST"] = spell_entries(arch_list)
        if is_true(project.defines.get(VARIABLE) or "ON"):
            defines[VARIABLE] = spell(arch_list)  # a fallback may come before project()
    if not _machine.variable("CUDACXX").strip():  # the user's may carry options
        variables["CUDACXX"] = toolkit.nvcc
    if libraries := pypi_toolkit.library_folder(toolkit.nvcc):
        defines |= pypi_toolkit.cmake_defines(libraries)
        folders = filter(None, [str(libraries), _machine.variable("LIBRARY_PATH")])
        variables["LIBRARY_PATH"] = os.pathsep.join(folders)
    # These come last on CMake's command line, so no other way to set a variable can undo ours.
    forgotten = [f"-U{name}" for name in _REMEMBERED if not project.may_define(name)]
    ours = shlex.join([*forgotten, *(f"-D{name}={value}" for name, value in defines.items())])
    variables["CMAKE_ARGS"] = f"{_machine.variable('CMAKE_ARGS')} {ours}"
    with _environment(variables):
        yield _with_new_cmake(project)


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
