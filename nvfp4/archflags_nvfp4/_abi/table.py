"""The dispatch table."""

from __future__ import annotations

import ctypes
import json
import re
import unicodedata
from typing import Any

from . import base

# Ops that hand a call to another where no variant wants it, so a GPU may lack them.
SHORTCUTS = {"linear_fp8": "linear"}


def capability(gpu: str | tuple[int, int]) -> int:
    """121 for "12.1", however it is spelled."""
    text = ".".join(map(str, gpu)) if isinstance(gpu, tuple) else str(gpu)
    text = unicodedata.normalize("NFKC", text).strip().strip("\"'").lower()
    match = re.fullmatch(r"(?:sm_?|compute_)?([1-9][0-9]?)\.?([0-9])[af]?(?:\+ptx)?", text)
    if match is None or int(match[1]) < 3:  # "12" is 12.0 cut short, not 1.2
        raise ValueError(f"{gpu!r} is not a GPU; give its compute capability, such as 9.0 or 12.1")
    return int(match[1] + match[2])


def table(gpu: str | tuple[int, int] | None = None) -> dict[str, Any]:
    """The dispatch table; with a `gpu` such as "12.1", also what that GPU selects for each op."""
    text = ctypes.c_char_p()
    base.table(0 if gpu is None else capability(gpu), ctypes.byref(text))
    result: dict[str, Any] = json.loads(text.value or b"")
    return result
