"""The plan of one binary: which images each of its sources gets, or why it is left out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .declaration import Needs
from .errors import ArchError, NotServedError
from .fit import Fit, fit_to_source, merge_notices
from .parse import ArchList
from .source import Source
from .target import merge_images
from .toolkit import Toolkit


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
        """What to compile. Outside the rows, a file comes once, with the union of its images."""
        declaring = self._declaring()
        units = []
        for index, group in enumerate(self.groups):
            if group.source.op:
                units += [group] if group.fit.images else []
                continue
            by_owners: dict[tuple[int, ...], list[str]] = {}
            for path in group.source.paths:
                owners = declaring.get(os.path.abspath(path), [])
                if owners[:1] == [index]:
                    by_owners.setdefault(tuple(owners), []).append(path)
            for indices, paths in by_owners.items():
                units.append(_unite(paths, [self.groups[each] for each in indices]))
        return units

    @property
    def rows(self) -> list[Group]:
        """The variants, built or not, in order of preference."""
        return [group for group in self.groups if group.source.op]

    @property
    def defines(self) -> list[str]:
        """Each as "NAME" or "NAME=value". A built source's value beats a left-out one's."""
        present = _macros((s, s.defines) for s, _, fit in self.groups if fit.images)
        absent = _macros((s, s.defines_absent) for s, _, fit in self.groups if not fit.images)
        return sorted({**absent, **present}.values())

    def fits(self) -> dict[Source | str, Fit]:
        """What each declaration's files all get, and what each file gets, by its absolute path."""
        declaring = self._declaring()
        fits: dict[Source | str, Fit] = {}
        for source, _, fit in self.groups:
            paths = [os.path.abspath(path) for path in source.paths]
            fits.update({path: fit for path in paths if path not in fits or not fits[path].images})
            if fit.images and not source.op:
                common = set.intersection(*(set(declaring[path]) for path in paths))
                fit = _unite_fits([self.groups[each].fit for each in sorted(common)])
            fits[source] = fit
        for path, owners in declaring.items():
            fits[path] = _unite_fits([self.groups[each].fit for each in owners])
        return fits

    def summary(self) -> str:
        """The list, where it came from and the toolkit, then a line for each notice."""
        heading = f"{self.arch_list} from {self.arch_list.origin}, with {self.toolkit}"
        return "\n  note: ".join([heading, *self.arch_list.notices])

    def describe(self) -> list[str]:
        """A line for each declaration and each file that several share, with their notices."""
        shown = [*self.groups, *self.shared()]
        width = min(32, max((len(str(group.source)) for group in shown), default=0))
        lines = []
        for source, _, fit in shown:
            outcome = " ".join(map(str, fit.images)) or f"left out: {fit.reason}"
            lines.append(f"  {source!s:<{width}}  {outcome}")
            lines += [f"  {'':<{width}}    note: {notice}" for notice in fit.notices]
        return lines

    def shared(self) -> list[Group]:
        """The files that get the images of several declarations, with a notice that says so."""
        declaring = self._declaring()
        shared = []
        for source, needs, fit in self.built:
            owners = [] if source.op else declaring[os.path.abspath(source.paths[0])]
            if len(owners) > 1:
                asked = (image for each in owners for image in self.groups[each].fit.images)
                notices = (
                    f"compiled once, for the images of {len(owners)} declarations",
                    *merge_notices(asked, fit.images),
                )
                shared.append(Group(source, needs, Fit(fit.images, notices)))
        return shared

    def _declaring(self) -> dict[str, list[int]]:
        """For each file, its declarations that are built and are no rows."""
        declaring: dict[str, list[int]] = {}
        for index, (source, _, fit) in enumerate(self.groups):
            if fit.images and not source.op:
                for path in dict.fromkeys(map(os.path.abspath, source.paths)):
                    declaring.setdefault(path, []).append(index)
        return declaring


def make_plan(
    arch_list: ArchList, toolkit: Toolkit, sources: Sequence[Source], *, strict: bool = True
) -> Plan:
    """Fit a resolved list to each source. If `strict`, a required one must be served."""
    groups = []
    rows = set()
    fits: dict[Needs, Fit] = {}
    for source in sources:
        if source.op and str(source).lower() in rows:
            raise ArchError(f"{source} is declared twice; give all its files in one declaration")
        rows.add(str(source).lower())
        try:
            if source.needs not in fits:
                fits[source.needs] = fit_to_source(arch_list, toolkit, source.needs)
        except ArchError as error:
            raise ArchError(f"{source}: {error}") from None
        fit = fits[source.needs]
        if strict and source.required and not fit.images:
            raise NotServedError(f"{source} is required, but {fit.reason}")
        groups.append(Group(source, source.needs, fit))
    return Plan(arch_list, toolkit, tuple(groups))


def _unite(paths: list[str], groups: Sequence[Group]) -> Group:
    """Some files as one declaration, which promises only what holds for all their images."""
    first = groups[0]
    if len(groups) == 1 and tuple(paths) == first.source.paths:
        return first
    requires = [f for f in first.needs.requires if all(f in g.needs.requires for g in groups)]
    archs = [str(written) for group in groups for written in group.needs.archs]
    stubs = dict.fromkeys(name for group in groups for name in group.source.allow_stubs)
    defines = [macro for group in groups for macro in group.source.defines]
    source = Source(paths, requires, archs, defines, allow_stubs=stubs)
    return Group(source, source.needs, _unite_fits([group.fit for group in groups]))


def _unite_fits(fits: Sequence[Fit]) -> Fit:
    return Fit(
        merge_images(image for fit in fits for image in fit.images),
        tuple(dict.fromkeys(notice for fit in fits for notice in fit.notices)),
    )


def _macros(declared: Iterable[tuple[Source, Sequence[str]]]) -> dict[str, str]:
    """Each macro by its name. Two values for one name are refused."""
    seen: dict[str, tuple[str, str, Source]] = {}
    for source, macros in declared:
        for macro in macros:
            name, equals, value = macro.partition("=")
            value = value if equals else "1"
            earlier, earlier_value, owner = seen.setdefault(name, (macro, value, source))
            if value != earlier_value:
                raise ArchError(
                    f"{owner} defines {earlier} and {source} defines {macro}; "
                    "every source sees these macros, so give each one value"
                )
    return {name: macro for name, (macro, _, _) in seen.items()}
