"""The installed torch."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

from .._rules.errors import ArchError
from .._rules.facts import Version
from ._nvcc import nvcc_in


class Torch(NamedTuple):
    version: str
    cuda: Version | None  # None in a build for CPUs or for other vendors' GPUs
    library: str | None  # the file that holds its kernels


def torch_nvcc() -> str | None:
    """The nvcc that torch's extension builder will run, if the caller has imported that."""
    home = getattr(sys.modules.get("torch.utils.cpp_extension"), "CUDA_HOME", None)
    return nvcc_in(home) if home else None


def find_torch() -> Torch | None:
    """The installed torch, read from its files: a broken one might not survive an import."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    folder = os.path.dirname(spec.origin)
    try:
        with open(os.path.join(folder, "version.py"), encoding="utf-8", errors="replace") as file:
            values = dict(re.findall(r"^(\w+)[^=\n]*= *['\"](.*)['\"]", file.read(), re.MULTILINE))
    except OSError as error:
        raise ArchError(f"cannot read {error.filename}: {error.strerror}") from None
    cuda = re.match(r"(\d+)\.(\d+)", values.get("cuda", ""))
    paths = (os.path.join(folder, "lib", name) for name in ("libtorch_cuda.so", "torch_cuda.dll"))
    return Torch(
        values.get("__version__", "of an unknown version"),
        (int(cuda[1]), int(cuda[2])) if cuda else None,
        next(filter(os.path.isfile, paths), None),
    )
