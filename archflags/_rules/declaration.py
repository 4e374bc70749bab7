"""What a source declares about its targets, read once from loosely typed words into a value.

Each field of `Needs` has the name of its argument, its JSON key, its CMake keyword and its option.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from .errors import ArchError
from .facts import FEATURES, Version
from .parse import MAX_LIST_LENGTH, ArchList, closest, parse, refusal, split_words
from .target import Target, current_number, dotted

Words = str | Iterable[str]
VersionLike = str | float | Version


class Written(NamedTuple):
    """A word of `archs` or `prefer`. In `prefer`, the number 0 stands for any."""

    target: Target
    ptx: bool = False

    def __str__(self) -> str:
        name = str(self.target) if self.target.number else self.target.suffix
        return f"{name}+PTX" if self.ptx else name


class GpuTest(NamedTuple):
    """A word of `gpus`: a comparison, or "" for a name, and the numbers that it speaks of."""

    operator: str
    low: int
    high: int

    def __str__(self) -> str:
        return self.operator + (
            dotted(self.low) if self.low == self.high else f"{self.low // 10}.x"
        )

    def holds(self, gpu: int) -> bool:
        gpu = current_number(gpu)
        named = self.low <= gpu <= self.high or current_number(self.high) == gpu
        return {
            "!=": not named,
            "<": gpu < self.low,
            "<=": gpu <= self.high,
            ">": gpu > self.high,
            ">=": gpu >= self.low,
        }.get(self.operator, named)


class Needs(NamedTuple):
    """A declaration. docs/declarations.md gives the rule of each field."""

    requires: tuple[str, ...] = ()
    archs: tuple[Written, ...] = ()
    nearest: bool = False
    prefer: tuple[Written, ...] = ()
    gpus: tuple[GpuTest, ...] = ()
    min_cuda: Version | None = None

    @classmethod
    def read(
        cls,
        requires: Words | None = (),
        archs: Words | None = None,
        nearest: bool = False,
        prefer: Words | None = None,
        gpus: Words | None = None,
        min_cuda: VersionLike | None = None,
    ) -> Needs:
        targets = _read_archs(_join("archs", archs))
        if nearest and not targets:
            raise ArchError("nearest chooses among archs, and there are none; give archs too")
        return cls(
            _read_features(_join("requires", requires)),
            targets,
            bool(nearest),
            tuple(dict.fromkeys(map(_read_preference, _words(_join("prefer", prefer))))),
            _read_gpus(_join("gpus", gpus)),
            _read_version(min_cuda),
        )

    def admits(self, gpu: int) -> bool:
        """Whether `gpus` lets this number pass: names are united, and comparisons narrow."""
        names = [test.holds(gpu) for test in self.gpus if not test.operator]
        return any(names or [True]) and all(test.holds(gpu) for test in self.gpus if test.operator)


def spell(words: Iterable[object]) -> str:
    return " ".join(map(str, words))


def _join(name: str, words: object) -> str:
    if isinstance(words, ArchList):
        return words.text  # its images are sorted, which would lose the order of preference
    if isinstance(words, str) or not isinstance(words, Iterable):
        words = [] if words is None else [words]
    text = spell(words)
    if len(text) > MAX_LIST_LENGTH:
        raise ArchError(f"{name} has {len(text)} characters; the limit is {MAX_LIST_LENGTH}")
    return text


def _words(text: str) -> list[str]:
    return [word.lower() for word, _ in split_words(text)]


def _read_features(text: str) -> tuple[str, ...]:
    names = dict.fromkeys(_words(text))
    for name in names:
        if name not in FEATURES:
            guess = closest(name, list(FEATURES))
            advice = f"did you mean {guess}? " if guess else ""
            raise ArchError(f"unknown feature {name[:40]!r}; {advice}known: {', '.join(FEATURES)}")
    return tuple(names)


def _read_archs(text: str) -> tuple[Written, ...]:
    archs = parse(text, origin="archs")
    with_ptx: dict[Target, bool] = {}
    for entry in archs.entries:
        if entry.name or entry.images[0].ptx:
            reason = "is not a single target; archs takes targets such as 10.0f or 8.0+PTX"
            raise refusal(text, archs.origin, entry, reason)
        target, ptx = entry.images[-1]
        if ptx and target.suffix:
            reason = (
                f"serves no more GPUs than {target}: only plain PTX reaches newer ones; "
                f"write {target} or {dotted(target.number)}+PTX"
            )
            raise refusal(text, archs.origin, entry, reason)
        with_ptx[target] = ptx or with_ptx.get(target, False)
    return tuple(Written(*each) for each in with_ptx.items())


def _read_preference(word: str) -> Written:
    if word.removesuffix("+ptx") in ("a", "f"):
        return Written(Target(0, word[0]), word.endswith("+ptx"))
    try:
        entry = parse(word).entries[0]
    except ArchError:
        entry = None
    if entry is None or entry.name or entry.images[0].ptx:
        raise ArchError(
            f"prefer has {word[:40]!r}; it takes the suffixes a and f and targets such as 12.0f, "
            "each also with +PTX"
        )
    return Written(*entry.images[-1])


def _read_gpus(text: str) -> tuple[GpuTest, ...]:
    # People leave a space after an operator, or none before it.
    joined = re.sub(r"([<>!=]+) ?", r" \1", spell(_words(text)))
    return tuple(dict.fromkeys(map(_read_gpu_test, joined.split())))


def _read_gpu_test(word: str) -> GpuTest:
    match = re.fullmatch(
        r"([<>]=?|[!=]=|)(?:sm_)?(?:([1-9][0-9]?)(?:\.([0-9x*]))?|([1-9][0-9])([0-9]))", word
    )
    if match:
        operator, major, minor = match[1], int(match[2] or match[4]), match[3] or match[5]
        if minor is None and major >= 20:  # CMake's spelling: 86
            major, minor = major // 10, str(major % 10)
        if minor in ("x", "*"):
            return GpuTest(operator, major * 10, major * 10 + 9)
        if minor or operator in (">=", "<"):  # for these two, 8.0 and 8.x mean the same
            number = major * 10 + int(minor or 0)
            return GpuTest(operator, number, number)
        raise ArchError(f"gpus has {word!r}; write {operator}{major}.0 or {operator}{major}.x")
    raise ArchError(
        f"gpus has {word[:40]!r}; it takes numbers with no suffix, such as 8.9 or 9.x, "
        "each also after >=, >, <=, < or !="
    )


def _read_version(value: VersionLike | None) -> Version | None:
    text = ".".join(map(str, value)) if isinstance(value, tuple) else _join("min_cuda", value)
    if not (words := _words(text)):
        return None
    if match := re.fullmatch(r"([1-9][0-9]?)(?:\.([0-9]{1,2})(?:\.[0-9]+)?)?", spell(words)):
        return int(match[1]), int(match[2] or 0)
    raise ArchError(f"min_cuda is {text[:40]!r}; give a CUDA release such as 12.9")
