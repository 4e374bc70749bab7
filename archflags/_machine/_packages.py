"""The installed packages, the CUDA runtimes that they could load, and the host's processor."""

from __future__ import annotations

import contextlib
import os
import re
import sys

from ._environment import variable

_PROCESSORS = {"amd64": "x86_64", "x64": "x86_64", "x86": "x86_64", "arm64": "aarch64"}


def processor(name: str | None = None) -> str:
    """A processor under the name that Linux gives it; by default, this machine's."""
    import platform

    name = (platform.machine() if name is None else name).strip().lower().replace("-", "_")
    return _PROCESSORS.get(name, name)


def installed_distributions() -> dict[str, str]:
    """The version of each. Of two with one name, the first on sys.path counts."""
    from importlib import metadata

    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        fields = distribution.metadata
        if fields and "Name" in fields:
            found.setdefault(fields["Name"], fields["Version"])
    return dict(sorted(found.items(), key=lambda item: item[0].lower()))


def cuda_runtimes() -> frozenset[int]:
    """The major release of each libcudart among the packages, and where the loader looks."""
    import glob

    roots = [glob.escape(folder) for folder in sys.path if folder]
    folders = [f"{root}/{inner}" for root in roots for inner in ("nvidia/*/lib", "*/lib", "*")]
    homes = filter(None, (sys.prefix, variable("CUDA_HOME"), variable("CONDA_PREFIX")))
    folders += [f"{glob.escape(home)}/lib*" for home in homes]
    folders += map(glob.escape, filter(None, variable("LD_LIBRARY_PATH").split(os.pathsep)))
    folders.append("/usr/local/cuda*/lib64")
    names = " ".join(path for each in folders for path in glob.glob(f"{each}/libcudart.so.*"))
    with contextlib.suppress(OSError), open("/etc/ld.so.cache", encoding="latin-1") as cache:
        names += cache.read()
    return frozenset(map(int, re.findall(r"libcudart\.so\.(\d+)", names)))
