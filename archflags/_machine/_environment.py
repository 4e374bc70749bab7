"""Environment variables, and those among them that hold an arch list."""

from __future__ import annotations

import os

from .._rules.parse import ArchList, parse

# In order of precedence, each with its dialect.
LIST_VARIABLES = {
    "TORCH_CUDA_ARCH_LIST": "torch",
    "CMAKE_CUDA_ARCHITECTURES": "cmake",
    "CUDAARCHS": "cmake",
}
# CMake's ways to say "pass no architecture flags", which are not lists.
_CMAKE_FALSE = ("off", "false", "no", "n", "0")


def variable(name: str) -> str:
    """An environment variable, or "" if it is not set."""
    return os.environ.get(name, "")


def parse_variable(name: str, value: str) -> ArchList:
    """The value of one of the LIST_VARIABLES, read in its dialect."""
    dialect = LIST_VARIABLES[name]
    is_off = dialect == "cmake" and value.strip().lower() in _CMAKE_FALSE
    return parse("" if is_off else value, dialect, origin=name)
