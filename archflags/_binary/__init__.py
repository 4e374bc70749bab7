"""Lists the GPU code in a binary, and reads its kernels. Nothing that is read is loaded or run."""

import importlib
from typing import TYPE_CHECKING

from ._fatbin import Entry, Host, Unit
from ._region import BinaryError
from ._walk import read_package_units, read_units

if TYPE_CHECKING:
    from ._code import CodeReader, is_marker
    from ._contents import Code, Kernel
    from ._names import demangle, each_demangled, short_name

__all__ = [
    "BinaryError",
    "Code",
    "CodeReader",
    "Entry",
    "Host",
    "Kernel",
    "Unit",
    "demangle",
    "each_demangled",
    "is_marker",
    "read_package_units",
    "read_units",
    "short_name",
]


def __getattr__(name: str) -> object:
    """The readers of kernels are loaded on first use: most callers want only the headers."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "._names" if name in ("demangle", "each_demangled", "short_name") else "._code"
    return getattr(importlib.import_module(module, __name__), name)
