"""Read what a project and its builder ask of the backend: pyproject.toml and `-C` options."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .. import _machine
from .._rules.errors import ArchError
from .._rules.parse import ArchList, closest, parse
from .._rules.resolve import read_ptx

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ConfigSettings = Mapping[str, str | list[str]] | None

# Each is a -C option, and a key of [tool.archflags] that gives its default.
_OPTIONS = ("arch-list", "ptx", "cuda", "memory-per-job")
_SWITCH = {
    **dict.fromkeys(("true", "on", "yes", "1"), True),
    **dict.fromkeys(("false", "off", "no", "0"), False),
    **dict.fromkeys(("auto", ""), None),
}
_DEFAULT_GIB_PER_JOB = 2
_OLDEST_CMAKE = "3.24"


class Project(NamedTuple):
    option: str  # -C arch-list=
    default: ArchList  # [tool.archflags] arch-list
    ptx: str
    cuda: bool | None  # whether the build uses CUDA; None if nobody says
    gib_per_job: float
    defines: dict[str, str]  # the CMake variables that the project or the user sets
    cmake_floor: dict[str, str]  # the setting that asks for a CMake new enough for it and for us
    other_settings: dict[str, str | list[str]]  # scikit-build-core's own options
    overrides: str  # [[tool.scikit-build.overrides]], which only scikit-build-core can evaluate

    @property
    def has_list(self) -> bool:
        """Whether anyone gave a list outside CMakeLists.txt."""
        variables = (
            _machine.parse_variable(name, self.defines.get(name) or _machine.variable(name))
            for name in _machine.LIST_VARIABLES
        )
        own = (self.option, self.defines.get("ARCHFLAGS_ARCH_LIST", ""))
        return any(map(parse, own)) or any(variables) or bool(self.default)

    @property
    def settings(self) -> dict[str, str | list[str]]:
        """For a build. An older CMake would ignore the variable through which it gets its list."""
        replaced = {f"skbuild.{name}" for name in self.cmake_floor}
        kept = {key: value for key, value in self.other_settings.items() if key not in replaced}
        return {**kept, **self.cmake_floor}

    def may_define(self, name: str) -> bool:
        return name in self.defines or name in self.overrides


def read_project(config_settings: ConfigSettings, folder: Path = Path()) -> Project:
    tool = _read_pyproject(folder / "pyproject.toml").get("tool", {})
    ours = tool.get("archflags", {})
    if not isinstance(ours, dict):
        raise ArchError("tool.archflags in pyproject.toml must be a table")
    for key in ours:
        if key not in _OPTIONS:
            guess = closest(key, list(_OPTIONS))
            advice = f"did you mean {guess}?" if guess else f"it takes {', '.join(_OPTIONS)}"
            raise ArchError(f"[tool.archflags] in pyproject.toml has no key {key!r}; {advice}")
    options = {"memory-per-job": _DEFAULT_GIB_PER_JOB, **ours, **(config_settings or {})}
    others = {key: value for key, value in (config_settings or {}).items() if key not in _OPTIONS}
    for key in others:
        if guess := closest(key.removeprefix("archflags."), list(_OPTIONS)):
            raise ArchError(f"there is no option -C {key}; did you mean -C {guess}?")
    scikit_build = tool.get("scikit-build", {})
    defines = _cmake_defines(scikit_build.get("cmake", {}), others)
    return Project(
        _join((config_settings or {}).get("arch-list", "")),
        parse(_join(ours.get("arch-list", "")), origin="[tool.archflags] in pyproject.toml"),
        "newest" if read_ptx(_join(options.get("ptx", defines.get("ARCHFLAGS_PTX", "")))) else "",
        _switch(options.get("cuda", "")),
        _gibibytes(options["memory-per-job"]),
        defines,
        _cmake_floor(scikit_build, others, folder),
        others,
        str(scikit_build.get("overrides", "")),
    )


def _read_pyproject(path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    if data.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        raise ArchError(
            f"{path} starts with a byte-order mark, which pip and scikit-build-core cannot read; "
            "save it as UTF-8 without one"
        )
    try:
        return tomllib.loads(data.decode())
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ArchError(f"{path} is not valid TOML in UTF-8: {error}") from None


def _switch(value: object) -> bool | None:
    word = str(value).strip().lower()
    if word not in _SWITCH:
        raise ArchError(f"cuda is {value!r}; give true, false or auto")
    return _SWITCH[word]


def _gibibytes(value: object) -> float:
    match = re.fullmatch(r"(?i)\s*([0-9]{1,6}(?:\.[0-9]+)?)\s*(?:g|gb|gib)?\s*", str(value))
    if not match or float(match[1]) == 0:
        raise ArchError(f"memory-per-job is {value!r}; give a number of GiB, such as 4")
    return float(match[1])


def _join(value: object) -> str:
    """A TOML array, or an option that was given several times, as one list."""
    return ";".join(map(str, value)) if isinstance(value, list) else str(value)


def _setting(cmake: dict[str, Any], options: Mapping[str, str | list[str]], name: str) -> Any:
    """One of scikit-build-core's `cmake.*` settings, by its precedence."""
    return (
        _machine.variable(f"SKBUILD_CMAKE_{name.upper().replace('-', '_')}")
        or options.get(f"cmake.{name}")
        or options.get(f"skbuild.cmake.{name}")
        or cmake.get(name)
    )


def _cmake_defines(cmake: dict[str, Any], options: Mapping[str, str | list[str]]) -> dict[str, str]:
    defines = {}
    for name, value in cmake.get("define", {}).items():
        if isinstance(value, dict):  # { env = "NAME", default = "..." }
            value = _machine.variable(value.get("env", "")) or value.get("default", "")
        defines[name] = _join(value)
    for key, value in options.items():
        if match := re.fullmatch(r"(?:skbuild\.)?cmake\.define\.(.+)", key):
            defines[match[1]] = _join(value)
    arguments = _setting(cmake, options, "args") or []
    pairs = _machine.variable("SKBUILD_CMAKE_DEFINE").split(";")
    try:
        words = [
            *(f"-D{pair}" for pair in pairs if pair),
            *(arguments.split(";") if isinstance(arguments, str) else arguments),
            *shlex.split(_machine.variable("CMAKE_ARGS")),
        ]
    except ValueError as error:
        raise ArchError(f"cannot read CMAKE_ARGS: {error}") from None
    for previous, word in zip(["", *words], words, strict=False):
        joined = f"-D{word}" if previous == "-D" else word
        if match := re.fullmatch(r"-D(\w+)(?::\w+)?=(.*)", joined):
            defines[match[1]] = match[2]
    return defines


def _cmake_floor(
    scikit_build: dict[str, Any], options: Mapping[str, str | list[str]], folder: Path
) -> dict[str, str]:
    cmake = scikit_build.get("cmake", {})
    # A project that holds scikit-build-core to its rules before 0.8 may not use cmake.version.
    rules = options.get("minimum-version") or scikit_build.get("minimum-version", "")
    if re.match(r"0\.[0-7]\b", str(rules)):
        own = str(_setting(cmake, options, "minimum-version") or _OLDEST_CMAKE)
        newer = max(own, _OLDEST_CMAKE, key=lambda text: list(map(int, re.findall(r"\d+", text))))
        return {"cmake.minimum-version": newer}
    specifiers = [_cmake_version(cmake, options, folder), f">={_OLDEST_CMAKE}"]
    return {"cmake.version": ",".join(filter(None, specifiers))}


def _cmake_version(
    cmake: dict[str, Any], options: Mapping[str, str | list[str]], folder: Path
) -> str:
    version = _setting(cmake, options, "version")
    if version and version != "CMakeLists.txt":
        return str(version)
    lists = folder / (_setting(cmake, options, "source-dir") or ".") / "CMakeLists.txt"
    text = lists.read_text(encoding="utf-8-sig", errors="replace") if lists.is_file() else ""
    match = re.search(r"(?im)^\s*cmake_minimum_required\s*\(\s*VERSION\s+\"?(\d+(\.\d+)+)", text)
    return f">={match[1]}" if match else ""
