"""Finds and loads the compiled library, and turns its functions' statuses into exceptions."""

from __future__ import annotations

import ctypes
import enum
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

LIBRARY_VARIABLE = "ARCHFLAGS_NVFP4_LIBRARY"
ABI_VERSION = 2  # the newest that this package knows; it also uses every older one

_PACKAGE = Path(__file__).resolve().parent.parent
_FILE = "archflags_nvfp4.dll" if sys.platform == "win32" else "libarchflags_nvfp4.so"


class NoVariantError(RuntimeError):
    """No kernel in the dispatch table serves this GPU and this problem."""

    __module__ = "archflags_nvfp4"


class Status(enum.IntEnum):
    OK = 0
    INVALID_ARGUMENT = 1
    NO_VARIANT = 2
    CUDA_ERROR = 3
    INTERNAL_ERROR = 4


_ERRORS: dict[int, type[Exception]] = {
    Status.INVALID_ARGUMENT: ValueError,
    Status.NO_VARIANT: NoVariantError,
}

# The result and then the arguments of every C function, by name. `function` adds to it.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "nvfp4_abi_version": (ctypes.c_int32,),
    "nvfp4_last_error": (ctypes.c_char_p,),
}


def get_include() -> str:
    """The folder to put on a C compiler's include path."""
    return str(_PACKAGE / "include")


def get_library() -> str:
    """The shared library that this package loads."""
    return os.path.abspath(os.environ.get(LIBRARY_VARIABLE) or _PACKAGE / "lib" / _FILE)


def cmake_dir() -> str:
    """The value of `archflags_nvfp4_DIR` for `find_package(archflags_nvfp4 CONFIG)`."""
    return str(_PACKAGE / "lib" / "cmake" / "archflags_nvfp4")


def _unusable(cause: object) -> OSError:
    fix = (
        f"point {LIBRARY_VARIABLE} at a {_FILE} built from this release, or unset it"
        if os.environ.get(LIBRARY_VARIABLE)
        else "build it with `pip install --no-cache-dir ./nvfp4` in the archflags checkout"
    )
    return OSError(f"cannot load the NVFP4 library ({cause}); {fix}")


def _bind(library: ctypes.CDLL, name: str) -> Any:
    try:
        return ctypes.CFUNCTYPE(*PROTOTYPES[name])((name, library))
    except AttributeError as error:  # another library, or one of an older release
        raise _unusable(error) from None


def _version_of(library: ctypes.CDLL) -> int:
    reports = hasattr(library, "nvfp4_abi_version")
    return int(_bind(library, "nvfp4_abi_version")()) if reports else 1


@functools.cache
def load() -> ctypes.CDLL:
    path = get_library()
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise _unusable(error) from None
    found = _version_of(library)
    if not 1 <= found <= ABI_VERSION:
        raise _unusable(
            f"{path} has ABI version {found}, and this package knows none above {ABI_VERSION}"
        )
    return library


@functools.cache
def version() -> int:
    """The loaded library's ABI version."""
    return _version_of(load())


def function(name: str, *argtypes: Any) -> Callable[..., None]:
    """Declare a C function that returns nvfp4_status. It loads on first use, and raises."""
    PROTOTYPES[name] = (ctypes.c_int, *argtypes)
    bound = functools.cache(lambda: _bind(load(), name))

    def call(*arguments: object) -> None:
        if status := bound()(*arguments):
            message = _bind(load(), "nvfp4_last_error")().decode(errors="replace")
            raise _ERRORS.get(status, RuntimeError)(message)

    return call


@functools.cache
def untyped(name: str) -> Callable[..., int]:
    """A declared function whose arguments are all pointers, for `bytes`. It returns the status."""
    _bind(load(), name)  # for its error, if the library lacks it
    return load()[name]
