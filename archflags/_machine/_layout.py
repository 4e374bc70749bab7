"""Where a toolkit keeps its headers and libraries. NVIDIA, conda and PyPI each have their way."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ._nvcc import toolkit_bin
from ._programs import run_tool


class Folders(NamedTuple):
    include: list[str]
    lib: list[str]


def toolkit_folders(nvcc: str) -> Folders:
    """Those that nvcc itself uses, then the usual ones, since PyPI's 13.0 names wrong ones."""
    _, output = run_tool([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull])
    settings = " ".join(re.findall(r"^#\$ (?:INCLUDES|LIBRARIES)=(.*)", output, re.MULTILINE))
    root = os.path.dirname(toolkit_bin(nvcc))

    def existing(option: str, *usual: str) -> list[str]:
        named = re.findall(rf'"-{option}([^"]+)"', settings)
        paths = map(os.path.realpath, [*named, *(os.path.join(root, name) for name in usual)])
        # Naming /usr/include breaks #include_next, and stubs must not shadow real libraries.
        wanted = (p for p in paths if p != "/usr/include" and os.path.basename(p) != "stubs")
        return list(filter(os.path.isdir, dict.fromkeys(wanted)))

    return Folders(existing("I", "include"), existing("L", "lib64", "lib"))
