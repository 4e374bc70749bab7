"""Skip, or refuse, the calls that this GPU cannot run."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass
from typing import Any, ClassVar, Literal, ParamSpec, TypeVar

from .._rules.errors import ArchError
from .._rules.gpus import GpuLike
from .support import Requirement

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Mode = Literal["skip", "raise"]
# Methods that are not callable until they are bound.
_METHOD_DESCRIPTORS = (classmethod, functools.partialmethod, functools.singledispatchmethod)


class SkippedWarning(UserWarning):
    """A guard skipped a call."""


class UnsupportedGpuError(RuntimeError):
    """A guard with `on_unsupported="raise"` refused a call."""


@dataclass(frozen=True)
class Skipped:
    """What a skipped call returns. It is false in an `if`."""

    name: str
    reason: str
    skipped: ClassVar[bool] = True

    def __bool__(self) -> bool:
        return False

    def __str__(self) -> str:
        return f"skipped {self.name}: {self.reason}"


def requires(
    *names: str,
    min_sm: GpuLike | None = None,
    on_unsupported: _Mode = "skip",
    gpu: object = None,
) -> Callable[[Callable[_P, _R]], Callable[_P, _R | Skipped]]:
    """Decorate a function that needs all of these features and formats, and at least `min_sm`.

    Where the GPU falls short, a call warns once and returns `Skipped`, or with
    `on_unsupported="raise"` raises `UnsupportedGpuError`. `gpu` is as for `supports`, or a function
    that returns one. It is looked at on each call, never on import.
    """
    if any(map(callable, names)):
        raise TypeError('@requires needs arguments, as in @requires("nvfp4")')
    requirement = Requirement.read(names[0] if len(names) == 1 else names, min_sm)
    if not requirement.names and min_sm is None:
        raise ArchError('@requires needs a feature, a format or min_sm, as in @requires("nvfp4")')
    _check_mode(on_unsupported)

    def decorate(function: Any) -> Any:
        if isinstance(function, type):
            raise TypeError(f"@requires is for functions; derive {function.__name__} from Guarded")
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        if not callable(function):
            raise TypeError(f"@requires is for functions; put it below @{type(function).__name__}")
        name = getattr(function, "__qualname__", None) or repr(function)
        return _guard(function, lambda _: _verdict(name, requirement, gpu, on_unsupported))

    return decorate


class Guarded:
    """A base class whose subclasses declare what they need, and are checked without asking.

    Each of the `guarded_methods` that a subclass defines or inherits behaves as under `@requires`.
    The attributes are read on each call, so an instance or a property can set them.
    """

    requires: str | Sequence[str] | None = ()
    min_sm: GpuLike | None = None
    on_unsupported: _Mode = "skip"
    guard_gpu: object = None
    guarded_methods: ClassVar[Sequence[str]] = ("__call__", "apply", "run", "forward")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not any(map(_is_deferred, (cls.requires, cls.min_sm))):
            Requirement.read(cls.requires, cls.min_sm)  # a misspelling fails on import
        if not _is_deferred(cls.on_unsupported):
            _check_mode(cls.on_unsupported)
        for name, method in _entry_points(cls).items():
            function = getattr(method, "__func__", method)
            # By identity, because functools.wraps copies the mark to an override.
            if getattr(function, "_instance_guard", None) is not function:
                setattr(cls, name, _guard_method(cls, name, method))

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if (cls.requires or cls.min_sm) and not _entry_points(cls):
            raise TypeError(
                f"{cls.__name__} has requirements, but none of the methods that are checked "
                f"({', '.join(cls.guarded_methods)}); name its entry points in guarded_methods"
            )
        create = super().__new__
        if create is not object.__new__:
            return create(cls, *args, **kwargs)
        # object makes this check only for classes with no __new__.
        if (args or kwargs) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        return create(cls)


def _is_deferred(attribute: object) -> bool:
    """Whether only an instance will have the value: it is a property or a dataclass's field."""
    return hasattr(attribute, "__get__") or isinstance(attribute, Field)


def _entry_points(cls: type[Guarded]) -> dict[str, Any]:
    names = cls.guarded_methods
    wanted = (names,) if isinstance(names, str) else names
    # Not getattr: it unwraps static methods, and finds the metaclass's __call__.
    members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
    return {
        name: members[name]
        for name in wanted
        if callable(members.get(name)) or isinstance(members.get(name), _METHOD_DESCRIPTORS)
    }


def _guard_method(cls: type[Guarded], name: str, method: Any) -> Any:
    on_class = isinstance(method, staticmethod | classmethod)
    inherited = name not in vars(cls)

    def call(subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        if inherited:  # through super(), so that a later mixin still gets its turn
            return getattr(super(cls, subject), name)(*args, **kwargs)
        owner = (None, subject) if on_class else (subject, type(subject))
        bound = method.__get__(*owner) if hasattr(method, "__get__") else method
        return bound(*args, **kwargs)

    def verdict(args: tuple[Any, ...]) -> Skipped | None:
        subject = args[0]
        label = (subject if on_class else type(subject)).__name__
        requirement = Requirement.read(subject.requires, subject.min_sm)
        return _verdict(label, requirement, subject.guard_gpu, subject.on_unsupported)

    guarded = _guard(call, verdict, like=getattr(method, "__func__", method))
    guarded._instance_guard = guarded
    return classmethod(guarded) if on_class else guarded


def _guard(
    function: Callable[..., Any],
    verdict: Callable[[tuple[Any, ...]], Skipped | None],
    like: Callable[..., Any] | None = None,
) -> Any:
    """`function` behind `verdict`, with the name, signature and kind of `like`."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        skipped = verdict(args)
        return function(*args, **kwargs) if skipped is None else skipped

    async def guarded_coroutine(*args: Any, **kwargs: Any) -> Any:
        skipped = verdict(args)
        return await function(*args, **kwargs) if skipped is None else skipped

    like = like or function
    return functools.wraps(like)(
        guarded_coroutine if inspect.iscoroutinefunction(like) else guarded
    )


def _verdict(name: str, requirement: Requirement, gpu: object, mode: str) -> Skipped | None:
    _check_mode(mode)
    support = requirement.check(gpu() if callable(gpu) else gpu)
    if support:
        return None
    if mode == "raise":
        raise UnsupportedGpuError(f"cannot run {name}: {support.reason}")
    skipped = Skipped(name, support.reason)
    warnings.warn(str(skipped), SkippedWarning, stacklevel=4)  # past the verdict and the wrapper
    return skipped


def _check_mode(mode: str) -> None:
    if mode not in ("skip", "raise"):
        raise ArchError(f"on_unsupported must be 'skip' or 'raise', not {mode!r}")
