"""The proof that each image of a declared source holds real code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from .._binary import CodeReader, Kernel, Unit, each_demangled, short_name
from .device_link import outcomes
from .inputs import Finding, Input, images_named, spell
from .manifest import Expectation

_SHOWN = 10


def check_stubs(inputs: Sequence[Input], device_linked: Sequence[Unit]) -> Iterator[Finding]:
    """A stub in a row is an error, as the table would choose it. Other code may avoid its own."""
    lines: dict[bool, list[str]] = {True: [], False: []}
    unchecked: defaultdict[str, list[str]] = defaultdict(list)
    for each in inputs:
        if each.expected is None or each.expected.kind == "general":
            continue
        units = each.read_code(CodeReader(ptx=_has_lone_ptx(each.expected)))
        stubs: defaultdict[Kernel, dict[str, None]] = defaultdict(dict)
        for image, kernel in _kernels(units, device_linked if each.relocatable else ()):
            if kernel.stub:
                stubs[kernel][image] = None
        for entry in (entry for unit in units for entry in unit.entries):
            if entry.code and entry.code.unchecked:
                unchecked[entry.code.unchecked].append(each.expected.label)
        names = each_demangled([kernel.name for kernel in stubs])
        for (kernel, images), name in zip(stubs.items(), names, strict=True):
            if not _is_allowed(kernel.name, name, each.expected.allow_stubs):
                line = (
                    f"{each.expected.label}: {short_name(name)} in {spell(images)}: {kernel.stub}"
                )
                lines[each.expected.kind == "row"].append(line)
    for is_row, found in lines.items():
        if found:
            yield Finding(_describe(list(dict.fromkeys(found)), is_row), is_row)
    for why, labels in unchecked.items():
        text = f"{', '.join(dict.fromkeys(labels))}: not checked for stubs, because {why}"
        yield Finding(text, is_error=False)


def _kernels(units: Sequence[Unit], device_linked: Sequence[Unit]) -> Iterator[tuple[str, Kernel]]:
    """With their images. What a kernel calls in another object shows only after the device link."""
    for unit in units:
        for entry in unit.entries:
            yield from (
                (entry.name, kernel) for kernel in (entry.code.kernels if entry.code else ())
            )
        for _, _, image, kept in outcomes(unit, device_linked) if device_linked else ():
            if kept:
                yield str(image), kept


def _is_allowed(mangled: str, demangled: str, patterns: Sequence[str]) -> bool:
    """A kernel goes by its name with or without namespaces, its signature, or its mangled name."""
    short = short_name(demangled)
    tails = [short.split("::", count)[-1] for count in range(short.count("::") + 1)]
    return any(
        name == pattern or fnmatchcase(name, pattern)
        for name in (mangled, demangled, *tails)
        for pattern in patterns
    )


def _has_lone_ptx(expected: Expectation) -> bool:
    """PTX is slow to read, and says nothing new where machine code was made from it."""
    images = images_named(expected.images)
    return any(image._replace(ptx=False) not in images for image in images)


def _describe(lines: list[str], is_row: bool) -> str:
    heading = (
        "the dispatch table would choose kernels that are stubs:"
        if is_row
        else "these kernels are stubs, and cannot do their work if they are launched:"
    )
    more = [f"and {len(lines) - _SHOWN} more"] if lines[_SHOWN:] else []
    return "\n  ".join([heading, *lines[:_SHOWN], *more]) + (
        "\nDeclare the targets that the code is written for (requires, archs), or correct its "
        "#if. Name a kernel that is never launched there in allow_stubs (ALLOW_STUBS in CMake)."
    )
