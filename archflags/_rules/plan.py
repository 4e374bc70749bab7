"""The plan of one binary: which images each of its sources gets, or why it is left out."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .errors import ArchError, NotServedError
from .fit import Fit, Needs, Words, fit_to_source
from .parse import ArchList
from .toolkit import Toolkit

PathLike = str | os.PathLike[str]

_MACRO = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Users type these names in ARCHFLAGS_DISABLE, where every other character is punctuation.
_ROW_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*")


class Source:
    """CUDA source files that are compiled only for the targets that suit them.

    `path` is one file or several. `requires` are features that must all hold, and `archs` the
    targets that the code is written for, best first. If it is built, the macro `define` is defined
    in every source of the binary; if nothing serves it, it is left out, or with `required` the
    build fails. `op` and `variant` make it a row of the dispatch table.
    """

    def __init__(
        self,
        path: PathLike | Iterable[PathLike],
        requires: Words = (),
        archs: Words | None = None,
        define: str | None = None,
        required: bool = False,
        *,
        op: str | None = None,
        variant: str | None = None,
    ) -> None:
        paths: Iterable[PathLike] = [path] if isinstance(path, str | os.PathLike) else path
        self.paths = tuple(dict.fromkeys(os.fspath(each) for each in paths))
        self.define, self.required, self.op, self.variant = define, required, op, variant
        if not self.paths:
            raise ArchError("a Source needs at least one file")
        if (op is None) != (variant is None):
            raise ArchError(f"{self.paths[0]}: a row of the table needs both op and variant")
        for name in (op, variant):
            if name is not None and not _ROW_NAME.fullmatch(name):
                raise ArchError(f"{name!r} cannot name an op or variant; use letters, digits, _.+-")
        if define is not None and not _MACRO.fullmatch(define):
            raise ArchError(f"{self}: {define!r} is not the name of a macro")
        try:
            self._needs = Needs.read(requires, archs)
        except ArchError as error:
            raise ArchError(f"{self}: {error}") from None

    def __str__(self) -> str:
        if self.op:
            return f"{self.op}:{self.variant}"
        return ", ".join(map(os.path.basename, self.paths))

    def __repr__(self) -> str:
        return f"<Source {self}>"


class Group(NamedTuple):
    """One declaration, fitted."""

    source: Source
    needs: Needs
    fit: Fit


class Plan(NamedTuple):
    arch_list: ArchList
    toolkit: Toolkit
    groups: tuple[Group, ...]

    @property
    def built(self) -> list[Group]:
        return [group for group in self.groups if group.fit.images]

    @property
    def rows(self) -> list[Group]:
        """The variants, built or not, in order of preference."""
        return [group for group in self.groups if group.source.op]

    @property
    def defines(self) -> list[str]:
        return sorted({group.source.define for group in self.built if group.source.define})

    def summary(self) -> str:
        """The list, where it came from and the toolkit, then a line for each notice."""
        heading = f"{self.arch_list} from {self.arch_list.origin}, with {self.toolkit}"
        return "\n  note: ".join([heading, *self.arch_list.notices])

    def describe(self) -> list[str]:
        """A line for each declaration, followed by its notices."""
        width = min(32, max((len(str(group.source)) for group in self.groups), default=0))
        lines = []
        for source, _, fit in self.groups:
            outcome = " ".join(map(str, fit.images)) or f"left out: {fit.reason}"
            lines.append(f"  {source!s:<{width}}  {outcome}")
            lines += [f"  {'':<{width}}    note: {notice}" for notice in fit.notices]
        return lines


def make_plan(arch_list: ArchList, toolkit: Toolkit, sources: Sequence[Source]) -> Plan:
    """Fit a resolved list to each source. A required source that nothing serves is an error."""
    groups = []
    rows = set()
    for source in sources:
        if source.op and str(source).lower() in rows:
            raise ArchError(f"{source} is declared twice; give all its files in one declaration")
        rows.add(str(source).lower())
        try:
            fit = fit_to_source(arch_list, toolkit, source._needs)
        except ArchError as error:
            raise ArchError(f"{source}: {error}") from None
        if source.required and not fit.images:
            raise NotServedError(f"{source} is required, but {fit.reason}")
        groups.append(Group(source, source._needs, fit))
    return Plan(arch_list, toolkit, tuple(groups))
