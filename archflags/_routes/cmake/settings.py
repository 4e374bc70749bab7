"""The list that a CMake directory's variables, cache and environment come to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ... import _machine
from ..._choose import Choice, choose
from ..._rules.errors import ArchError
from ..._rules.parse import parse
from ..._rules.plan import Plan
from .script import Json, Script

VARIABLE = "CMAKE_CUDA_ARCHITECTURES"


class _Given(NamedTuple):
    name: str
    text: str
    by: str  # "project", "user", "environment" or "fallback"; "" where CMake cannot tell

    def __str__(self) -> str:
        place = "the environment's" if self.by == "environment" else "the CMake variable"
        return f"{place} {self.name} ({self.text})"


class Settings:
    """What cmake/detail/settings.cmake collects."""

    def __init__(self, values: Json) -> None:
        self._values = values
        self._choice: Choice | None = None

    @property
    def architectures(self) -> str:
        """CMAKE_CUDA_ARCHITECTURES as someone gave it, or ""."""
        return str(self._values[f"{VARIABLE}_GIVEN"])

    @property
    def project_sets_architectures(self) -> bool:
        return bool(self._values[f"{VARIABLE}_BY"] == "project")

    @property
    def nvcc(self) -> str:
        return str(self._values["CMAKE_CUDA_COMPILER_GIVEN"]).partition(";")[0]

    @property
    def other_compiler(self) -> str:
        """The name of a CUDA compiler that is not nvcc, or ""."""
        name = str(self._values["CMAKE_CUDA_COMPILER_ID_GIVEN"])
        return "" if name == "NVIDIA" else name

    def choose(self) -> Choice:
        if self.other_compiler:
            raise ArchError(f"archflags needs nvcc, but the CUDA compiler is {self.other_compiler}")
        if self._choice is None:
            values = self._values
            defines = {
                name: values[f"{name}_GIVEN"] or values.get(f"{name}_ENV", "")
                for name in ("ARCHFLAGS_DEFAULT", "ARCHFLAGS_PTX", "ARCHFLAGS_UNSUPPORTED")
            }
            defines |= {given.name: given.text for given in reversed(self._lists())}
            self._choice = choose(defines={**defines, "CMAKE_CUDA_COMPILER": self.nvcc})
        return self._choice

    def announce(self, script: Script) -> None:
        """Print the list, its origin and the toolkit, and every list of the user's that it beat."""
        _, arch_list, toolkit = self.choose()
        script.say(Plan(arch_list, toolkit, ()).summary(), topic="list")
        lists = self._lists()
        if beaten := self._users_lists(besides=lists[0]) if lists else "":
            mode = "WARNING" if lists[0].by == "project" else "STATUS"
            script.say(f"{lists[0]} comes before {beaten}", mode, topic="beaten")
        if self._values["after_torch"] and not lists:
            script.say(
                f"find_package(Torch) came first, and erased any {VARIABLE} that the project had "
                f"set, so the list is {arch_list}. To keep it, include archflags before torch.",
                "WARNING",
                topic="torch",
            )

    def overruled(self) -> str:
        """The user's lists that differ from the project's CMAKE_CUDA_ARCHITECTURES, in words."""
        return self._users_lists(besides=_Given(VARIABLE, self.architectures, "project"))

    def _users_lists(self, besides: _Given) -> str:
        return " and ".join(
            str(given)
            for given in self._lists()
            if given.by not in ("project", "fallback") and not _same(given, besides)
        )

    def _lists(self) -> list[_Given]:
        """In order of precedence. A project's cached fallback counts only if there is no other."""
        lists = [given for given in self._places() if _names_targets(given)]
        return [given for given in lists if given.by != "fallback"] or lists

    def _places(self) -> Iterator[_Given]:
        values = self._values
        for name in ("ARCHFLAGS_ARCH_LIST", *_machine.LIST_VARIABLES):
            yield _Given(name, values.get(f"{name}_GIVEN", ""), values.get(f"{name}_BY", ""))
            yield _Given(name, values.get(f"{name}_ENV", ""), "environment")


def _read(given: _Given) -> object:
    """The list, or the text of one that cannot be read: that is an error only if it wins."""
    try:
        if given.name in _machine.LIST_VARIABLES:
            return _machine.parse_variable(given.name, given.text)
        return parse(given.text)
    except ArchError:
        return given.text


def _names_targets(given: _Given) -> bool:
    return bool(_read(given))


def _same(one: _Given, other: _Given) -> bool:
    return str(_read(one)) == str(_read(other))
