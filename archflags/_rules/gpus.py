"""GPUs as people name them, and what each can do. A GPU is a number: 121 is capability 12.1."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from .errors import ArchError
from .facts import FIRST_GPU_WITH_A, GPUS, RETIRED_GPUS, TOOLKITS, Version
from .parse import closest, parse, split_words
from .target import Image, Target, current_number, dotted

GpuLike = str | int | float | Sequence[int]

_MAX_NAME_LENGTH = 200
_MAX_NAME_WORDS = 10
_MAX_NUMBER = 299  # beyond it, "980" is a product and not capability 98.0
_TOKEN = r"[^\W\d_]+|[\d.]+"
_BRANDS = {"nvidia", "geforce", "tesla", "dgx", "hgx", "grid"}
# What may follow a product's name without changing its capability: "H100 80GB HBM3", "A10G".
_VARIANT = re.compile(
    r"(?: (?:ti|super|laptop|gpu|max q|with|design|generation|server|workstation|edition|pcie"
    r"|mobile|pascal|embedded|oem|active|lc|ac|dgxs|fhhl|ls|nvgpu|developer|kit|[dgse]|d v 2|3 e"
    r"|(?:sxm|hbm)(?: \d)?|nvl(?: \d+)?|\d+ gb?|pg \d+ \d+"
    r"|mig \d g [\d.]+ gb|\d+ [abcq]))*"  # a slice of a GPU, by MIG or as a virtual GPU
)


def products(gpu: int) -> list[str]:
    facts = GPUS.get(current_number(gpu))
    names = facts.products if facts else RETIRED_GPUS[gpu][1] if gpu in RETIRED_GPUS else ""
    return names.split(", ") if names else []


def last_toolkit(gpu: int) -> Version | None:
    """The last CUDA release that compiles for a GPU, if later ones do not."""
    if gpu in RETIRED_GPUS:
        return RETIRED_GPUS[gpu][0]
    facts = GPUS.get(current_number(gpu))
    return facts.until if facts and facts.until < TOOLKITS[-1] else None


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


def preference(image: Image) -> tuple[int, ...]:
    """The driver documents no order. We take machine code, then the nearest GPU, then `a`."""
    return not image.ptx, *image.target.rank


def taken_image(images: Iterable[Image], gpu: int) -> Image | None:
    return max((image for image in images if image.runs_on(gpu)), key=preference, default=None)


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
        names = [name for _, name, _ in _catalogue()]
        shape = re.sub(r"\d", "0", text.strip().lower())  # most slips are in a digit
        alike = [name for name in names if re.sub(r"\d", "0", name.lower()) == shape]
        guess = closest(text, alike) or closest(text, names)
        advice = f"did you mean {guess}? If not, " if guess else ""
        advice += (
            "give a product or its compute capability, such as 12.1 "
            "(nvidia-smi --query-gpu=compute_cap --format=csv prints it)"
        )
    return ArchError(f"{text[:60]!r} is not a GPU that archflags knows; {advice}")


def _tokens(text: str) -> list[str]:
    tokens = re.findall(_TOKEN, " ".join(word for word, _ in split_words(text)).lower())
    # "RTX 4000 SFF Ada" and "RTX PRO 6000 Blackwell" have a word that adds nothing.
    idle = ("sff", "blackwell") if "pro" in tokens else ("sff",)
    return [t for t in itertools.dropwhile(_BRANDS.__contains__, tokens) if t not in idle]


def _is_fragment(name: str) -> bool:
    """Whether `name` is the start of products ("RTX" of "RTX 9090") and not the end of one."""
    tokens = _tokens(name)
    return tokens[-1] in ("rtx", "gtx", "pro", "quadro", "jetson", "agx") and "titan" not in tokens


@functools.cache
def _catalogue() -> list[tuple[list[list[str]], str, int]]:
    """For each product, the tokens of each word of its name, its name, and its GPU."""
    named = [(name, gpu) for gpu in (*RETIRED_GPUS, *known_gpus()) for name in products(gpu)]
    return [(_words(name), name, gpu) for name, gpu in named]


def _words(name: str) -> list[list[str]]:
    words = itertools.dropwhile(_BRANDS.__contains__, name.lower().split())
    return [re.findall(_TOKEN, word) for word in words]


def _is_part(typed: list[str], words: list[list[str]]) -> bool:
    """Whether `typed` is made of whole words: "RTX 3000" is no part of "RTX A3000"."""
    for word in words:
        if typed[: len(word)] == word:
            typed = typed[len(word) :]
    return not typed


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
    # A whole name, or else part of one ("5090", "Spark"), with or without a variant ("4070 Ti").
    lengths = range(len(typed), 0, -1)
    stems = [typed[:n] for n in lengths if _VARIANT.fullmatch("".join(f" {t}" for t in typed[n:]))]
    for is_whole in (True, False):
        for stem in stems:
            matches = {
                gpu: name
                for words, name, gpu in reversed(_catalogue())
                if _is_part(stem, words)
                and (len(stem) == sum(map(len, words)) if is_whole else len("".join(stem)) >= 3)
            }
            if matches:
                return dict(sorted(matches.items()))
    return {}
