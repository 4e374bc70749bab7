"""A CMake project as cmake/detail/finish.cmake describes it: targets, their files and links."""

from __future__ import annotations

import functools
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..._rules.source import Source
from .script import Json, is_true, split
from .settings import Settings

_ARCH_FLAG = re.compile(r"(?<![^ ;:\"])--?(?:gencode|generate-code|arch[ =;]|gpu-arch)")
_RELOCATABLE_FLAG = re.compile(
    r"(?<![^ ;:\"])--?(?:(?:rdc|relocatable-device-code)[ =;]+true|dc|device-c)(?![\w-])"
)
_NOT_OBJECTS = ("PTX", "CUBIN", "FATBIN", "OPTIX")


def absolute(folder: str, name: str) -> str:
    return posixpath.normpath(
        name if re.match(r"[A-Za-z]:/", name) else posixpath.join(folder, name)
    )


def read_declaration(arguments: Json, moved: Mapping[str, str] | None = None) -> Source:
    """`moved` has the real path of each file, or "" for one that is only shown to an editor."""
    keywords: Json = {
        name.removeprefix("arg_").lower(): split(value)
        for name, value in arguments.items()
        if name.startswith("arg_") and value
    }
    for name, words in keywords.items():
        if name in ("required", "nearest"):
            keywords[name] = is_true(words[0])
        elif name not in ("sources", "allow_stubs"):
            keywords[name] = ";".join(words)
    paths = [absolute(arguments["CMAKE_CURRENT_SOURCE_DIR"], name) for name in keywords["sources"]]
    compiled = [real for path in paths if (real := (moved or {}).get(path, path))]
    return Source.from_json({**keywords, "sources": compiled or paths})


class File(NamedTuple):
    role: str  # "listed" in SOURCES, "offered" in INTERFACE_SOURCES or "declared"
    path: str
    is_compiled_as_cuda: bool
    options: str


class Target:
    def __init__(self, values: Json, settings: Settings | None) -> None:
        self._values = values
        self.name: str = values["NAME"]
        self.type: str = values["TYPE"].removesuffix("_LIBRARY")
        self.settings = settings  # None where CUDA is not enabled
        files = list(filter(None, values["files"]))
        self.files = [
            File(
                each["role"],
                each["path"],
                each["LANGUAGE"] == "CUDA" and not is_true(each["HEADER_FILE_ONLY"]),
                f"{each['COMPILE_OPTIONS']} {each['COMPILE_FLAGS']}".strip(),
            )
            for each in files
        ]
        moved = {f["given"]: "" if is_true(f["HEADER_FILE_ONLY"]) else f["path"] for f in files}
        self.sources = [read_declaration(each, moved) for each in values["declarations"]]
        self.links: list[Target] = []
        self.interface_links: list[Target] = []

    def __getitem__(self, name: str) -> str:
        """A property, or something else that finish.cmake says of the target."""
        return str(self._values[name])

    def __setitem__(self, name: str, value: str) -> None:
        self._values[name] = value

    @property
    def compiles(self) -> bool:
        return self.settings is not None and self.type != "INTERFACE"

    @property
    def makes_objects(self) -> bool:
        return not any(is_true(self[f"CUDA_{kind}_COMPILATION"]) for kind in _NOT_OBJECTS)

    @functools.cached_property
    def dependencies(self) -> list[Target]:
        """What it links, and what those pass on."""
        found: dict[Target, None] = {}
        waiting = list(self.links)
        for target in waiting:
            if target not in found and target is not self:
                found[target] = None
                waiting += target.interface_links
                waiting += target.links if target.type == "STATIC" else ()
        return list(found)

    @property
    def libraries(self) -> list[Target]:
        """The dependencies whose code becomes part of it."""
        return [target for target in self.dependencies if target.type in ("STATIC", "OBJECT")]

    @functools.cached_property
    def cuda_files(self) -> list[File]:
        own = [file for file in self.files if file.role != "offered"]
        offered = [f for each in self.dependencies for f in each.files if f.role == "offered"]
        return [file for file in (*own, *offered) if file.is_compiled_as_cuda]

    @functools.cached_property
    def general_files(self) -> list[str]:
        """Its CUDA sources with no declaration."""
        declared = {path for source in self.sources for path in source.paths}
        return list(dict.fromkeys(f.path for f in self.cuda_files if f.path not in declared))

    @property
    def follows_the_list(self) -> bool:
        """Whether its undeclared sources get the list."""
        if self.sources:
            return True
        if not self.compiles or not is_true(self["follows"]):
            return False
        # Such flags stand in for the variable, unless someone gave that as well.
        assert self.settings
        return bool(self.settings.architectures) or not _ARCH_FLAG.search(self._main_options)

    def places_with_arch_flags(self) -> Iterator[str]:
        return (place for place, options in self._options() if _ARCH_FLAG.search(options))

    @property
    def is_relocatable(self) -> bool:
        return is_true(self["CUDA_SEPARABLE_COMPILATION"]) or any(
            _RELOCATABLE_FLAG.search(options) for _, options in self._options()
        )

    @property
    def links_device_code(self) -> bool:
        """Whether relocatable code that reaches this target is device-linked here."""
        resolves = self["CUDA_RESOLVE_DEVICE_SYMBOLS"]
        if self.type in ("OBJECT", "INTERFACE") or not self.compiles:
            return False
        return is_true(resolves) if resolves else self.type != "STATIC"

    @property
    def leaves_device_link(self) -> bool:
        """Whether it has relocatable code that its users must device-link."""
        return self.compiles and not self.links_device_code and self.is_relocatable

    @property
    def _main_options(self) -> str:
        return f"{self['directory_CMAKE_CUDA_FLAGS']} {self['COMPILE_OPTIONS']}"

    def _options(self) -> Iterator[tuple[str, str]]:
        yield (
            "CMAKE_CUDA_FLAGS",
            f"{self['directory_CMAKE_CUDA_FLAGS']} {self['configuration_flags']}",
        )
        yield "its compile options", f"{self['COMPILE_OPTIONS']} {self['COMPILE_FLAGS']}"
        for target in self.dependencies:
            yield f"the interface of {target.name}", target["INTERFACE_COMPILE_OPTIONS"]
        for file in self.cuda_files:
            yield f"the properties of {posixpath.basename(file.path)}", file.options


def read_targets(described: list[Json | None]) -> list[Target]:
    settings: dict[str, Settings] = {}  # shared, so that each list is resolved once
    targets = {}
    for values in filter(None, described):
        given = values["settings"]
        shared = settings.setdefault(json.dumps(given), Settings(given)) if given else None
        targets[values["NAME"]] = Target(values, shared)
    for target in targets.values():
        target.links, target.interface_links = (
            [targets[name] for name in split(target[key]) if name in targets]
            for key in ("links", "interface_links")
        )
    return list(targets.values())
