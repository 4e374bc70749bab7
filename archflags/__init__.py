"""From TORCH_CUDA_ARCH_LIST to nvcc flags and a dispatch table, with no suffix lost."""

from __future__ import annotations

import importlib
import sys

__version__ = "0.1.0"

# pip checks this, but nothing checks a vendored copy.
if sys.version_info < (3, 10):  # noqa: UP036
    raise ImportError(
        f"archflags needs Python 3.10 or later, and {sys.executable} is {sys.version.split()[0]}",
        name=__name__,  # with it, `python -m archflags` shows no traceback
    )

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api import gencode_flags, jit_target, plan, resolve
    from ._guards.decorators import Guarded, Skipped, SkippedWarning, UnsupportedGpuError, requires
    from ._guards.support import Support, assume_gpu, supports
    from ._rules.errors import ArchError, NotServedError
    from ._rules.parse import ArchList, parse
    from ._rules.source import Source
del TYPE_CHECKING

__all__ = [
    "ArchError",
    "ArchList",
    "Guarded",
    "NotServedError",
    "Skipped",
    "SkippedWarning",
    "Source",
    "Support",
    "UnsupportedGpuError",
    "assume_gpu",
    "gencode_flags",
    "jit_target",
    "parse",
    "plan",
    "requires",
    "resolve",
    "supports",
]

# Loaded on first use, so that each command imports only what it needs.
_MODULES = {
    "_api": ("gencode_flags", "jit_target", "plan", "resolve"),
    "_rules.errors": ("ArchError", "NotServedError"),
    "_guards.decorators": (
        "Guarded",
        "Skipped",
        "SkippedWarning",
        "UnsupportedGpuError",
        "requires",
    ),
    "_rules.parse": ("ArchList", "parse"),
    "_rules.source": ("Source",),
    "_guards.support": ("Support", "assume_gpu", "supports"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f".{module}", __name__), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
