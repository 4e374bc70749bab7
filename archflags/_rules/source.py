"""`Source`: some files with their declaration, from Python's arguments or from JSON."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .declaration import Needs, VersionLike, Words
from .errors import ArchError
from .parse import closest

PathLike = str | os.PathLike[str]
Macros = Words | Mapping[str, object]

# Such a value means the same to every shell, to CMake and to nvcc, which splits -D at commas.
_MACRO = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(=[A-Za-z0-9_.+-]*)?")
# Users type these names in ARCHFLAGS_DISABLE, where every other character is punctuation.
_ROW_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*")

_JSON_KEYS = ("sources", *Needs._fields, "define", "define_absent", "required", "op", "variant",
              "allow_stubs")  # fmt: skip


class Source:
    """CUDA source files that are compiled only for the targets that suit them.

    `path` is one file or several. `min_cuda`, `gpus`, `prefer`, `archs`, `nearest` and `requires`
    choose its images; see docs/declarations.md. If it is built, every source of the binary sees the
    macros of `define`. If nothing serves it, it is left out and they see those of `define_absent`,
    or with `required` the build fails. `op` and `variant` make it a row of the dispatch table.
    `allow_stubs` names kernels that need not hold real code in every image.
    """

    def __init__(
        self,
        path: PathLike | Iterable[PathLike],
        requires: Words = (),
        archs: Words | None = None,
        define: Macros | None = None,
        required: bool = False,
        *,
        op: str | None = None,
        variant: str | None = None,
        nearest: bool = False,
        prefer: Words | None = None,
        gpus: Words | None = None,
        min_cuda: VersionLike | None = None,
        define_absent: Macros | None = None,
        allow_stubs: Words = (),
    ) -> None:
        paths: Iterable[PathLike] = [path] if isinstance(path, str | os.PathLike) else path
        self.paths = tuple(dict.fromkeys(os.fspath(each) for each in paths))
        self.define, self.required, self.op, self.variant = define, required, op, variant
        self.allow_stubs = (allow_stubs,) if isinstance(allow_stubs, str) else tuple(allow_stubs)
        if not self.paths:
            raise ArchError("a Source needs at least one file")
        if (op is None) != (variant is None):
            raise ArchError(f"{self.paths[0]}: a row of the table needs both op and variant")
        for name in (op, variant):
            if name is not None and not _ROW_NAME.fullmatch(name):
                raise ArchError(f"{name!r} cannot name an op or variant; use letters, digits, _.+-")
        try:
            self.defines, self.defines_absent = _read_macros(define), _read_macros(define_absent)
            self.needs = Needs.read(requires, archs, nearest, prefer, gpus, min_cuda)
        except ArchError as error:
            raise ArchError(f"{self}: {error}") from None

    @classmethod
    def from_json(cls, declaration: object) -> Source:
        """`sources` and any of the keyword arguments. null, "" and [] stand for none."""
        if not isinstance(declaration, dict):
            raise ArchError(f'a declaration is an object with "sources", not {declaration!r:.60}')
        given: dict[str, Any] = {}
        for key, value in declaration.items():
            if key not in _JSON_KEYS:
                guess = closest(key, list(_JSON_KEYS))
                advice = f"did you mean {guess}?" if guess else f"it takes {', '.join(_JSON_KEYS)}"
                raise ArchError(f"a declaration has no key {key!r:.40}; {advice}")
            if value in (None, "", []):
                continue
            _check_json_type(key, value)
            given[key] = value
        if "sources" not in given:
            raise ArchError('a declaration needs "sources", with at least one file')
        return cls(given.pop("sources"), **given)

    def __str__(self) -> str:
        if self.op:
            return f"{self.op}:{self.variant}"
        shown = self.paths if len(self.paths) <= 4 else self.paths[:3]
        rest = len(self.paths) - len(shown)
        return ", ".join(map(os.path.basename, shown)) + (f" and {rest} more" if rest else "")

    def __repr__(self) -> str:
        return f"<Source {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self.paths)

    def _key(self) -> dict[str, object]:
        return {**vars(self), "define": None}  # `defines` holds it, whatever its spelling


def _check_json_type(key: str, value: object) -> None:
    if key in ("nearest", "required"):
        wanted, suits = "true or false", isinstance(value, bool)
    elif key in ("op", "variant"):
        wanted, suits = "text", isinstance(value, str)
    else:
        types = (str, int, float) if key in Needs._fields else (str,)
        items = value if isinstance(value, list) else [value]
        wanted, suits = "text, or an array of it", all(type(item) in types for item in items)
    if not suits:
        raise ArchError(f"{key} is {value!r:.60}; give {wanted}")


def _read_macros(macros: Macros | None) -> tuple[str, ...]:
    """Each as "NAME" or "NAME=value"."""
    if isinstance(macros, Mapping):
        words = [
            name if value is None else f"{name}={int(value) if isinstance(value, bool) else value}"
            for name, value in macros.items()
        ]
    elif isinstance(macros, str):
        words = re.findall(r"[^\s;,]+", macros)
    else:
        words = [str(macro).strip() for macro in macros or ()]
    for word in words:
        if not _MACRO.fullmatch(word):
            raise ArchError(
                f"{word!r:.60} is not the name of a macro, or NAME=value "
                "with a value of letters, digits and _.+-"
            )
    return tuple(dict.fromkeys(words))
