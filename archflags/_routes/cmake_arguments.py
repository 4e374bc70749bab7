"""What the backend tells CMake, through the environment that scikit-build-core hands on."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping

from .. import _machine
from .._build.generate import CMAKE_DIR
from .._rules.parse import ArchList, spell_entries
from . import pypi_toolkit
from .cmake.script import is_true
from .cmake.settings import VARIABLE
from .cmake.variable import spell
from .pyproject import Project

# What the cache of a kept build folder may hold from an earlier build.
_REMEMBERED = (
    "ARCHFLAGS_ARCH_LIST",
    "ARCHFLAGS_DEFAULT",
    "ARCHFLAGS_PTX",
    "ARCHFLAGS_UNSUPPORTED",
    "TORCH_CUDA_ARCH_LIST",
    VARIABLE,
)


def for_cuda(project: Project, arch_list: ArchList, nvcc: str) -> dict[str, str]:
    """`arch_list` is without the project's `ptx`, which CMake adds."""
    defines, variables = {"_ARCHFLAGS_NVCC": nvcc}, {}
    if project.ptx:
        defines["ARCHFLAGS_PTX"] = project.ptx
    # With no list from anyone, CMakeLists.txt may have a fallback.
    if project.has_list:
        variables["TORCH_CUDA_ARCH_LIST"] = str(arch_list)
        defines["ARCHFLAGS_ARCH_LIST"] = spell_entries(arch_list)
        if is_true(project.defines.get(VARIABLE) or "ON"):
            defines[VARIABLE] = spell(arch_list)  # a fallback may come before project()
    if not _machine.variable("CUDACXX").strip():  # the user's may carry options
        variables["CUDACXX"] = nvcc
    if libraries := pypi_toolkit.library_folder(nvcc):
        defines |= pypi_toolkit.cmake_defines(libraries)
        folders = filter(None, [str(libraries), _machine.variable("LIBRARY_PATH")])
        variables["LIBRARY_PATH"] = os.pathsep.join(folders)
    return {**variables, **with_defines(project, defines)}


def with_defines(project: Project, defines: Mapping[str, str]) -> dict[str, str]:
    # Including the module in project() serves projects that never mention archflags too, and
    # shields find_package(Torch) wherever it stands.
    name = "CMAKE_PROJECT_TOP_LEVEL_INCLUDES"
    includes = [project.defines.get(name, ""), (CMAKE_DIR / "detail/backend.cmake").as_posix()]
    defines = {"_ARCHFLAGS_NVCC": "", **defines, name: ";".join(filter(None, includes))}
    words = [f"-U{name}" for name in _REMEMBERED if not project.may_define(name)]
    words += [f"-D{name}={value}" for name, value in defines.items()]
    # These come last on CMake's command line, so no other way to set a variable can undo ours.
    return {"CMAKE_ARGS": f"{_machine.variable('CMAKE_ARGS')} {shlex.join(words)}"}
