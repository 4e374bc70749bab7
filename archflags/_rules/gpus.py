"""GPUs as people name them, and what each can do. A GPU is a number: 121 is capability 12.1."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from .errors import ArchError
from .facts import FIRST_GPU_WITH_A, GPUS
from .parse import closest, parse, split_words
from .target import SUFFIXES, Image, Target, current_number, dotted

GpuLike = str | int | float | Sequence[int]

_MAX_NAME_LENGTH = 200
_MAX_NAME_WORDS = 10
_MAX_NUMBER = 299  # beyond it, "980" is a product and not capability 98.0
_BRANDS = {"nvidia", "geforce", "tesla", "dgx", "hgx"}
# What may follow a product's name without changing its capability: "H100 80GB HBM3", "A10G".
_VARIANT = re.compile(
    r"(?: (?:ti|super|laptop|gpu|max q|with|design|generation|server|workstation|edition|pcie"
    r"|[dgse]|(?:sxm|hbm)(?: \d)?|nvl(?: 36| 72)?|\d+ gb))*"
)


def products(gpu: int) -> list[str]:
    facts = GPUS.get(current_number(gpu))
    return facts.products.split(", ") if facts and facts.products else []


def describe(gpu: int) -> str:
    """Spell 121 as "12.1 (DGX Spark, GB10)"."""
    names = ", ".join(products(gpu)[:2])
    return f"{dotted(gpu)} ({names})" if names else dotted(gpu)


def known_gpus() -> list[int]:
    """Each recorded GPU once, under its current number."""
    return sorted({current_number(gpu) for gpu in GPUS})


def best_target(gpu: int) -> Target:
    """The target with every instruction of this GPU."""
    return Target(gpu, "a" if gpu >= FIRST_GPU_WITH_A else "")


def closeness(image: Image) -> tuple[int, int]:
    return current_number(image.target.number), SUFFIXES.index(image.target.suffix)


def taken_image(images: Iterable[Image], gpu: int) -> Image | None:
    """The driver documents no order. We take machine code, then the nearest GPU, then `a`."""
    loadable = [image for image in images if image.runs_on(gpu)]
    return max(loadable, key=lambda image: (not image.ptx, *closeness(image)), default=None)


def certain_features(images: Iterable[Image]) -> frozenset[str]:
    """The features of these images. One newer than our facts has at least its forerunners'."""
    features: set[str] = set()
    for image in images:
        number, suffix = image.target
        recorded = image.target.recorded_features()
        if recorded is None:
            levels = ("", "f") if suffix else ("",)
            older = (Image(Target(gpu, level), ptx=True) for gpu in GPUS for level in levels)
            recorded = certain_features(other for other in older if other.runs_on(number))
        features |= recorded
    return frozenset(features)


def gpu_features(gpu: int) -> frozenset[str]:
    return certain_features([Image(best_target(gpu))])


def read_gpu(value: GpuLike) -> int:
    """A capability ("12.1", "sm_121", 121, (12, 1)) or a product ("DGX Spark") as a number."""
    if isinstance(value, tuple | list) and len(value) == 2:
        return _read_text(f"{value[0]}.{value[1]}")
    return _read_text(str(value))


def read_gpus(texts: Iterable[str]) -> list[tuple[str, int]]:
    """Each GPU of a loosely typed list, with its text. Product names need no quotes."""
    found = []
    for text in re.split("[,;，；]", " ".join(texts)):
        words = [word for word, _ in split_words(text)]
        start = 0
        while start < len(words):
            ends = range(min(len(words), start + _MAX_NAME_WORDS), start, -1)
            names = ((end, " ".join(words[start:end])) for end in ends)
            match = next(((end, name) for end, name in names if _candidates(name)), None)
            if match is None or _is_fragment(match[1]):
                raise _unknown(" ".join(words[start : start + 3]))
            start, name = match
            found.append((name, _read_text(name)))
    return found


@functools.lru_cache(maxsize=256)
def _read_text(text: str) -> int:
    candidates = _candidates(text)
    if len(candidates) > 1:
        choices = ", ".join(f"{name} ({dotted(gpu)})" for gpu, name in candidates.items())
        raise ArchError(f"{text!r} could be several GPUs; name one: {choices}")
    if not candidates:
        raise _unknown(text)
    return next(iter(candidates))


def _unknown(text: str) -> ArchError:
    if re.fullmatch(r"\s*[1-9]\d?\s*", text):
        advice = f"write a capability with its minor number, such as {text.strip()}.0"
    else:
        guess = closest(text, [name for gpu in GPUS for name in products(gpu)])
        advice = f"did you mean {guess}? If not, " if guess else ""
        advice += (
            "give a product or its compute capability, such as 12.1 "
            "(nvidia-smi --query-gpu=compute_cap --format=csv prints it)"
        )
    return ArchError(f"{text[:60]!r} is not a GPU that archflags knows; {advice}")


def _tokens(text: str) -> list[str]:
    words = " ".join(word for word, _ in split_words(text)).lower()
    tokens = re.findall(r"[^\W\d_]+|[\d.]+", words)
    # "RTX 4000 SFF Ada" and "RTX PRO 6000 Blackwell" have a word that adds nothing.
    idle = ("sff", "blackwell") if "pro" in tokens else ("sff",)
    return [t for t in itertools.dropwhile(_BRANDS.__contains__, tokens) if t not in idle]


def _is_fragment(name: str) -> bool:
    """Whether `name` is the start of products ("RTX" of "RTX 9090") and not the end of one."""
    tokens = _tokens(name)
    return tokens[-1] in ("rtx", "gtx", "pro", "quadro", "jetson", "agx") and "titan" not in tokens


@functools.cache
def _catalogue() -> list[tuple[list[str], str, int]]:
    return [(_tokens(name), name, gpu) for gpu in known_gpus() for name in products(gpu)]


def _candidates(text: str) -> dict[int, str]:
    """The GPUs that `text` could mean, each with a name for it."""
    if len(text) > _MAX_NAME_LENGTH:
        return {}
    typed = _tokens(text)
    is_labelled = typed[:1] in (["sm"], ["cc"]) and typed[2:] in ([], ["a"], ["f"])  # "SM 12.1"
    with contextlib.suppress(ArchError):
        entries = parse("".join(typed[1:]) if is_labelled else text).entries
        if len(entries) == 1 and entries[0].images:
            numbers = [image.target.number for image in entries[0].images]
            if max(numbers) <= _MAX_NUMBER:
                return {gpu: (products(gpu) or ["capability"])[0] for gpu in numbers}
    for tokens, name, gpu in _catalogue():
        rest = "".join(f" {token}" for token in typed[len(tokens) :])
        if typed[: len(tokens)] == tokens and _VARIANT.fullmatch(rest):
            return {gpu: name}
    # Part of a name, with or without a variant: "5090", "Spark", "4070 Ti".
    for length in range(len(typed), 0, -1):
        part = typed[:length]
        rest = "".join(f" {token}" for token in typed[length:])
        if len("".join(part)) >= 3 and _VARIANT.fullmatch(rest):
            matches = {
                gpu: name
                for tokens, name, gpu in _catalogue()
                if [token for token in tokens if token in part] == part
            }
            if matches:
                return matches
    return {}
