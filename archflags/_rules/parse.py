"""Read the text of an arch list. Nothing here knows a toolkit or a GPU."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .errors import ArchError
from .facts import FIRST_GPU_WITH_A, GPUS, NAMED_LISTS
from .target import Image, Target, dotted, merge_images, torch_list

DIALECTS = ("torch", "cmake")
MAX_LIST_LENGTH = 16384
# One of nvcc's options that choose architectures, with its value.
ARCH_FLAG = re.compile(
    r"(?<!\S)--?(?:gencode|generate-code|arch|gpu-architecture|code|gpu-code)(?:[=\s]+\S*|$)"
)

# Keywords whose members depend on the toolkit or the machine.
_KEYWORDS = {"native": "native", "auto": "native", "all": "all", "all-major": "all-major"}
_NAMES = {name.lower(): name for name in NAMED_LISTS}

# One character for one, so that an error can point into the text as it was typed.
_PLAIN_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN_FORMS.update(dict.fromkeys(map(ord, "\ufeff\u200b\u3001"), ord(" ")))
_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_WORD = re.compile(r"[^\s;,]+")
_NUMBERED = re.compile(
    r"(sm_|compute_)?([1-9][0-9]?\.[0-9]|[2-9][0-9]|[1-9][0-9]{2})([af]?)(\+ptx|-real|-virtual|)"
)


class Entry(NamedTuple):
    """One word of a list, and the images that it asks for."""

    text: str
    start: int
    images: tuple[Image, ...]
    # "Hopper", "common", "native", "all" or "all-major". The last three get their images when the
    # list is resolved.
    name: str | None = None


class ArchList:
    """An immutable arch list. Iterating gives its images, and `str` their canonical spelling.

    Equal lists build equally, for every declaration and toolkit.
    """

    def __init__(
        self,
        text: str,
        origin: str,
        entries: tuple[Entry, ...],
        notices: tuple[str, ...] = (),
    ) -> None:
        self._text, self._origin, self._entries, self._notices = text, origin, entries, notices

    @property
    def text(self) -> str:
        """The list as it was typed."""
        return self._text

    @property
    def origin(self) -> str:
        """Where the text came from, such as "TORCH_CUDA_ARCH_LIST"."""
        return self._origin

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self._entries

    @property
    def notices(self) -> tuple[str, ...]:
        """What was changed, and what to beware of."""
        return self._notices

    @property
    def images(self) -> tuple[Image, ...]:
        """Sorted, free of duplicates, and acceptable to one nvcc call."""
        return merge_images(image for entry in self.entries for image in entry.images)

    def __iter__(self) -> Iterator[Image]:
        return iter(self.images)

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __str__(self) -> str:
        keywords = {entry.name for entry in self.entries if entry.name and not entry.images}
        return ";".join(filter(None, [torch_list(self.images), *sorted(keywords)]))

    def __repr__(self) -> str:
        return f"<ArchList {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArchList) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> frozenset[object]:
        """What the entries ask for, less the order, repeats and grouping that change nothing."""
        parts: set[tuple[Image, ...]] = set()
        for entry in self.entries:
            gpus = (GPUS.get(image.target.number) for image in entry.images)
            if entry.name and len({gpu and (gpu.since, gpu.until) for gpu in gpus}) > 1:
                parts.add(entry.images)  # a toolkit may lack some members, and only a name adapts
            for asked in requests([entry]):
                # PTX is fitted apart from its machine code only where there are suffixes.
                apart = asked[0].target.number < FIRST_GPU_WITH_A
                parts.update([(image,) for image in asked] if apart else [asked])
        parts -= {part[:1] for part in parts if len(part) == 2 and part[0].target == part[1].target}
        return frozenset(parts) | {entry.name for entry in self.entries if not entry.images}


def parse(text: str, dialect: str = "torch", *, origin: str = "the argument") -> ArchList:
    """Read a list, or raise ArchError with the bad entry marked. `origin` appears in errors."""
    if not isinstance(text, str):
        raise ArchError(f'an arch list is text such as "8.0;9.0a", but {origin} is {text!r}')
    if dialect not in DIALECTS:
        raise ArchError(f"unknown dialect {dialect!r}; use {' or '.join(DIALECTS)}")
    if len(text) > MAX_LIST_LENGTH:
        raise ArchError(
            f"the arch list from {origin} has {len(text)} characters; "
            f"the limit is {MAX_LIST_LENGTH}"
        )
    entries: list[Entry] = []
    for word, start in split_words(text):
        entry = _read_word(word, start, dialect)
        if entry is None:
            advice = _advice(word, entries[-1].text if entries else None)
            raise refusal(text, origin, Entry(word, start, ()), f"is not an architecture; {advice}")
        entries.append(entry)
    return ArchList(text, origin, tuple(entries))


def requests(entries: Iterable[Entry]) -> list[tuple[Image, ...]]:
    """The images that each entry asks for. Each member of a name counts as an entry."""
    found: dict[tuple[Image, ...], None] = {}
    for images in dict.fromkeys(entry.images for entry in entries):
        for number in dict.fromkeys(image.target.number for image in images):
            found[tuple(image for image in images if image.target.number == number)] = None
    return list(found)


def spell_entries(resolved: ArchList) -> str:
    """A text that gives every source the images that `resolved` gives it.

    `str` will not do: it merges entries, and sources are fitted entry by entry. Spell a
    list before `add_newest_ptx`: no one word means `f` or `a` machine code with plain PTX.
    """
    return ";".join(dict.fromkeys(torch_list(entry.images) for entry in resolved.entries))


def split_words(text: str) -> Iterator[tuple[str, int]]:
    """Each word of a loosely typed list, without its quotes, and where it starts."""
    for match in _WORD.finditer(text.translate(_PLAIN_FORMS)):
        word = match[0].strip(_QUOTES)
        if word:
            yield word, match.end() - len(match[0].lstrip(_QUOTES))


def refusal(text: str, origin: str, entry: Entry, reason: str) -> ArchError:
    """An error that shows the list and marks one entry of it."""
    word = _shorten(entry.text)
    first = max(0, entry.start - 60)
    before = ("..." if first else "") + _printable(text[first : entry.start])
    rest = text[entry.start :]
    return ArchError(
        f"'{word}' {reason}\n"
        f"  in the arch list from {origin}:\n"
        f"    {before}{_shorten(rest, 100)}\n"
        f"    {' ' * len(before)}{'^' * len(word)}"
    )


def closest(word: str, choices: list[str]) -> str | None:
    """The choice that `word` is probably a slip for."""
    import difflib

    by_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower()[:40], by_case, n=1, cutoff=0.7)
    return by_case[matches[0]] if matches else None


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


def _shorten(text: str, limit: int = 40) -> str:
    return _printable(text[:limit]) + ("..." if len(text) > limit else "")


def _read_word(word: str, start: int, dialect: str) -> Entry | None:
    lower = word.lower()
    if lower in _KEYWORDS:
        return Entry(word, start, (), _KEYWORDS[lower])
    name = _NAMES.get(lower.removesuffix("+ptx"))
    if name:
        images = parse(NAMED_LISTS[name]).images
        if lower.endswith("+ptx") and not images[-1].ptx:
            images += (Image(images[-1].target, ptx=True),)
        return Entry(word, start, images, name)
    match = _NUMBERED.fullmatch(lower)
    if not match:
        return None
    prefix, digits, suffix, ending = match.groups()
    if prefix and ("." in digits or ending not in ("", "+ptx" if prefix == "sm_" else "")):
        return None
    target = Target(int(digits.replace(".", "")), suffix)
    if prefix == "compute_" or ending == "-virtual":
        return Entry(word, start, (Image(target, ptx=True),))
    if ending == "+ptx" or (dialect == "cmake" and not prefix and not ending):
        return Entry(word, start, (Image(target), Image(target, ptx=True)))
    return Entry(word, start, (Image(target),))


def _advice(word: str, previous: str | None) -> str:
    fix = _likely_fix(word.lower(), previous)
    if fix:
        return f"did you mean {fix}?"
    if "=" in word:
        return "give only the value, such as 9.0a, with no variable name or nvcc flag"
    if word.lower().startswith("gfx"):
        return "that is an AMD GPU, and this list is for CUDA"
    return (
        "write compute capabilities such as 8.6, 9.0a or 12.0f+PTX, or a name such as Hopper, "
        "native or common ('archflags suggest' finds a product's)"
    )


def _likely_fix(word: str, previous: str | None) -> str | None:
    if previous and word in ("+ptx", "ptx", "+"):
        return f"{previous}+PTX, with no space"
    if previous and word in ("a", "f"):
        return f"{previous}{word}, with no space"
    match = re.fullmatch(
        r"[\[({]*['\"]?(?:sm|compute|cc)?[-_]?([1-9][0-9]{0,2})(?:[._]([0-9x])0?(?:\.0)?)?"
        r"[-._]?([af]?)[-+_]*(ptx)?(?:\+ptx|-real|-virtual)?['\"]?[\])}.]*",
        word,
    )
    if match is None:
        return closest(word, [*NAMED_LISTS, *_KEYWORDS])
    major, minor, suffix, ptx = match.groups()
    if minor is None and int(major) >= 20:
        number = int(major)
    else:
        number = int(major) * 10 + int((minor or "0").replace("x", "0"))
    return dotted(number) + suffix + ("+PTX" if ptx else "")
