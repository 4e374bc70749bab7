"""Whether a GPU has a feature or computes natively in a format."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from .. import _machine
from .._rules.errors import ArchError
from .._rules.facts import FEATURES, FORMATS, GPUS
from .._rules.gpus import GpuLike, best_target, gpu_features, known_gpus, read_gpu
from .._rules.parse import closest, split_words
from .._rules.target import dotted

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Support:
    """A yes or a no, true or false in an `if`, with its `reason`."""

    ok: bool
    reason: str

    def __bool__(self) -> bool:
        return self.ok


class Requirement(NamedTuple):
    """Features and formats that must all hold, and the lowest capability."""

    names: tuple[str, ...]
    min_sm: int | None

    @classmethod
    def read(cls, names: str | Iterable[str] | None, min_sm: GpuLike | None) -> Requirement:
        texts = list(names) if isinstance(names, list | tuple | set | frozenset) else [names]
        if not all(isinstance(text, str | None) for text in texts):
            raise ArchError(
                f'a requirement is a name such as "nvfp4", not {names!r}; for a number, use min_sm'
            )
        words = split_words(" ".join(str(text or "") for text in texts))
        known = dict.fromkeys(_read_name(word) for word, _ in words)
        return cls(tuple(known), None if min_sm is None else read_gpu(min_sm))

    def check(self, gpu: object) -> Support:
        names = [name for name in self.names if _providers(name)]
        if not names and self.min_sm is None:
            return Support(True, "no particular GPU is needed")
        gpus = chosen_gpus(gpu)
        needs = [
            (f"{name} needs {_gpus_with(name)}", [g for g in gpus if not _has(g, name)])
            for name in names
        ]
        if (floor := self.min_sm) is not None:
            needs.append((f"min_sm is {dotted(floor)}", [g for g in gpus if g < floor]))
        if not gpus:
            return Support(False, f"{'; '.join(need for need, _ in needs)}; found no GPU")
        if unmet := [need for need, lacking in needs if lacking]:
            failing = sorted({g for _, lacking in needs for g in lacking})
            return Support(False, f"{'; '.join(unmet)}; {_found(failing, gpus)}")
        return Support(True, f"{'; '.join(need for need, _ in needs)}; found {_spell(gpus)}")


def supports(name: str, gpu: object = None) -> Support:
    """Whether a GPU has a feature ("tcgen05") or computes natively in a format ("nvfp4").

    `gpu` is a capability, a product, or a device such as "cuda:1". By default every visible GPU
    must pass. This is about the hardware, not about what a library was built for.
    """
    requirement = Requirement.read(name, None)
    if not requirement.names:
        raise ArchError('supports needs a feature or a format, such as "nvfp4"')
    return requirement.check(gpu)


class _Assumption:
    """A context manager and decorator. contextlib's would end before a coroutine starts."""

    def __init__(self, devices: tuple[_machine.Device, ...]) -> None:
        self._devices = devices
        self._tokens: list[contextvars.Token[tuple[_machine.Device, ...] | None]] = []

    def __enter__(self) -> None:
        self._tokens.append(_machine.assumed_devices.set(self._devices))

    def __exit__(self, *error: object) -> None:
        _machine.assumed_devices.reset(self._tokens.pop())

    def __call__(self, function: _Function) -> _Function:
        kinds = (inspect.isclass, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(is_kind(function) for is_kind in kinds):
            raise TypeError(
                f"assume_gpu decorates no class or generator; use `with` in {function.__name__}"
            )

        def call(*args: Any, **kwargs: Any) -> Any:
            with _Assumption(self._devices):
                return function(*args, **kwargs)

        async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
            with _Assumption(self._devices):
                return await function(*args, **kwargs)

        wrapper = call_coroutine if inspect.iscoroutinefunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))


def assume_gpu(*gpus: GpuLike | None) -> _Assumption:
    """Pretend that these are the visible GPUs, in this thread or task. None means no GPU."""
    return _Assumption(
        tuple(_machine.Device(read_gpu(gpu), "assumed") for gpu in gpus if gpu is not None)
    )


def _read_name(word: str) -> str:
    name = word.lower().replace("-", "_")
    if name not in FORMATS and name not in FEATURES:
        guess = closest(name, [*FORMATS, *FEATURES])
        raise ArchError(
            f"unknown feature or format {word!r}; {f'did you mean {guess}? ' if guess else ''}"
            f"formats: {', '.join(FORMATS)}; features: {', '.join(FEATURES)}"
        )
    return name


def chosen_gpus(gpu: object) -> list[int]:
    text = "cuda" if gpu is None else str(gpu).strip().lower()  # a torch.device prints as its name
    if text == "cpu":
        return []
    if text in ("cuda", "native"):
        return sorted(set(_machine.visible_gpus()))
    if device := re.fullmatch(r"cuda:(\d{1,4})", text):
        visible = _machine.visible_gpus()
        if visible and int(device[1]) >= len(visible):
            raise ArchError(f"there is no {text}: the last visible GPU is cuda:{len(visible) - 1}")
        return [visible[int(device[1])]] if visible else []
    if isinstance(gpu, int) and 0 <= gpu < 10:
        raise ArchError(f'gpu={gpu} is ambiguous; write a device as "cuda:{gpu}", or a capability')
    return [read_gpu(gpu if isinstance(gpu, tuple | list) else str(gpu))]


def _providers(name: str) -> tuple[str, ...]:
    return FORMATS.get(name, (name,))


def _has(gpu: int, name: str) -> bool:
    if not gpu_features(gpu).isdisjoint(_providers(name)):
        return True
    return gpu not in GPUS and not (_probed_features(gpu) or frozenset()).isdisjoint(
        _providers(name)
    )


def _probed_features(gpu: int) -> frozenset[str] | None:
    """What ptxas says of a GPU that is not in our facts; None if there is no such ptxas."""
    with contextlib.suppress(ArchError):
        toolkit = _machine.default_toolkit()
        if target := toolkit.find(best_target(gpu)):
            return toolkit.features(target)
    return None


def _gpus_with(name: str) -> str:
    gpus = known_gpus()
    first_on = list(itertools.dropwhile(lambda gpu: not _has(gpu, name), gpus))
    having = [gpu for gpu in first_on if _has(gpu, name)]
    if having == first_on and _has_in_plain_code(having[0], name):
        return f"compute capability {dotted(having[0])} or later"
    return f"compute capability {_spell(having, 'or')}"


def _has_in_plain_code(gpu: int, name: str) -> bool:
    """Only plain features are promised to every later GPU."""
    return not set(GPUS[gpu].plain).isdisjoint(_providers(name))


def _found(failing: Sequence[int], gpus: Sequence[int]) -> str:
    text = f"found {_spell(failing)}"
    if others := [gpu for gpu in gpus if gpu not in failing]:
        text += f' beside {_spell(others)} (choose with gpu="cuda:N" or CUDA_VISIBLE_DEVICES)'
    unknown = [g for g in failing if g > min(GPUS) and g not in GPUS and not _probed_features(g)]
    if unknown:
        text += (
            f". archflags has no record of {_spell(unknown)}, so this no may be wrong: "
            "upgrade archflags, or install an nvcc that knows the GPU"
        )
    return text


def _spell(gpus: Sequence[int], conjunction: str = "and") -> str:
    *first, last = map(dotted, gpus)
    return f"{', '.join(first)} {conjunction} {last}" if first else last
