"""The proof that each launch reaches the images of the source that makes it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from .._binary import demangle
from .inputs import Finding, Input, gpus_served, images_named, spell_gpus
from .launchers import SUFFIX, Launchers

_SHOWN = 5
_LONGEST_NAME = 200


class _Symbols:
    """Which objects have each name, in link order."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.unreadable: list[Input] = []
        self.strong: dict[str, Input] = {}
        self.weak, self.callers, self.aliases, self.unisolated, self.variables, self.undecided = (
            defaultdict[str, list[Input]](list) for _ in range(6)
        )
        for each in inputs:
            self._add(each)

    def _add(self, each: Input) -> None:
        elf = each.elf()
        if elf is None or elf.has_lto():
            self.unreadable += [each] if each.units else []
            return
        for symbol in elf.symbols:
            if symbol.undefined:
                self.callers[symbol.name].append(each)
            elif symbol.is_strong:
                self.strong[symbol.name] = each
            elif not symbol.is_local:
                self.weak[symbol.name].append(each)
        if not each.units:
            return
        launchers = Launchers(elf, each.relocatable)
        for index in launchers.private_symbols():
            name, suffix, _ = elf.symbols[index].name.partition(SUFFIX)
            (self.aliases if suffix else self.unisolated)[name].append(each)
        for name in launchers.single_variables():
            self.variables[name].append(each)
        for name in launchers.undecided:
            self.undecided[name].append(each)


def check_sharing(inputs: Sequence[Input], listed: Sequence[str]) -> Iterator[Finding]:
    inputs = [each for each in inputs if not each.is_device_link]
    symbols = _Symbols(inputs)
    if symbols.unreadable and len({frozenset(i.image_names) for i in inputs if i.units}) > 1:
        yield Finding(
            f"kernels that sources share were not checked: {symbols.unreadable[0]} is not an ELF "
            "object of host machine code. Keep each shared launcher static, or in a namespace of "
            "its source's own.",
            is_error=False,
        )
    wanted = gpus_served(images_named(listed))
    yield from _report(
        "sources with different images share host code that launches a kernel:",
        _merged_copies(symbols, wanted),
        "Their objects were not isolated. Compile each through archflags' launcher, or make the "
        "function static.",
    )
    yield from _report(
        "a name that has one meaning in the whole program leads to the images of one source:",
        _single_names(symbols, wanted),
        "Define it in one source that is built for all those GPUs (for a template, with `extern "
        "template` in the header), or put that source first among those that are linked.",
    )
    yield from _report(
        "sources with different images share a variable, in code that sets a kernel's attributes:",
        _undecided(symbols),
        "Each has its own copy of the kernel, so if the variable records that this was done, the "
        "second goes without. Make it a static of the launcher, and that static or noinline.",
        is_error=False,
    )
    yield from _report(
        "a launcher is defined both inline and plainly, and each source calls its own:",
        [
            (name, f"{copies[0]} and {symbols.strong[name]}")
            for name, copies in symbols.aliases.items()
            if copies and name in symbols.strong
        ],
        "If the second is an explicit specialization, declare it in the header.",
        is_error=False,
    )


def _merged_copies(symbols: _Symbols, wanted: set[int]) -> Iterator[tuple[str, str]]:
    for name, users in symbols.unisolated.items():
        if name in symbols.strong or name not in symbols.weak:
            continue
        kept = symbols.weak[name][0]
        for user in users:
            differs = kept.units and set(kept.image_names) != set(user.image_names)
            if differs and (user.expected or _gpus(user) & wanted - _gpus(kept)):
                yield name, f"{user} would use the copy of {kept}"
                break


def _single_names(symbols: _Symbols, wanted: set[int]) -> Iterator[tuple[str, str]]:
    """Variables, and functions that an object calls without a copy of its own."""
    for name in {**symbols.aliases, **symbols.variables}:
        if name in symbols.strong or name not in symbols.weak:
            continue
        copies = symbols.aliases[name] + symbols.variables[name]
        kept = symbols.weak[name][0]
        if kept not in copies:
            continue
        users = symbols.callers[name] + (symbols.weak[name] if symbols.variables[name] else [])
        for user in users:
            needed = wanted & _gpus(user) if user.units else wanted
            if lost := next(
                ((c, g) for c in copies if (g := needed & _gpus(c) - _gpus(kept))), None
            ):
                better, gpus = lost
                yield (
                    name,
                    f"{user} would use the copy of {kept}, which unlike that of {better} "
                    f"does not load on {spell_gpus(gpus)}",
                )
                break


def _undecided(symbols: _Symbols) -> Iterator[tuple[str, str]]:
    for name, (first, *others) in symbols.undecided.items():
        if other := next((o for o in others if set(o.image_names) != set(first.image_names)), None):
            yield name, f"{first} and {other}"


def _gpus(each: Input) -> set[int]:
    return gpus_served(images_named(each.image_names))


def _report(
    heading: str, problems: Iterable[tuple[str, str]], advice: str, is_error: bool = True
) -> Iterator[Finding]:
    # The shortest names are the user's own, and the longest the library code that they call.
    found = sorted(problems, key=lambda problem: len(problem[0]))
    if found:
        names = demangle([name for name, _ in found[:_SHOWN]])
        lines = [
            f"{name[:_LONGEST_NAME]}: {how}" for name, (_, how) in zip(names, found, strict=False)
        ]
        lines += [f"and {len(found) - _SHOWN} more"] if found[_SHOWN:] else []
        yield Finding("\n  ".join([heading, *lines]) + f"\n{advice}", is_error)
