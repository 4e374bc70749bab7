"""The installed torch."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

from .._rules.errors import ArchError
from .._rules.facts import Version
from ._environment import variable
from ._nvcc import nvcc_in, toolkit_bin
from ._programs import which


class Torch(NamedTuple):
    version: str
    cuda: Version | None  # None in a build for CPUs or for other vendors' GPUs
    library: str | None  # the file that holds its kernels


class Wrapper(NamedTuple):
    path: str
    guessed_home: str
    real_home: str


def misleading_wrapper() -> Wrapper | None:
    """With no CUDA_HOME, torch takes the folder above the nvcc on PATH for the toolkit."""
    nvcc = which("nvcc")
    if not nvcc or variable("CUDA_HOME") or variable("CUDA_PATH"):
        return None
    guessed, real = os.path.dirname(os.path.dirname(nvcc)), os.path.dirname(toolkit_bin(nvcc))
    # Debian's wrapper is in /usr/bin, and its toolkit really is spread over /usr.
    has_headers = os.path.isfile(os.path.join(guessed, "include", "cuda_runtime.h"))
    if has_headers or os.path.realpath(guessed) == os.path.realpath(real):
        return None
    return Wrapper(nvcc, guessed, real)


def torch_nvcc(with_ninja: bool = True) -> str | None:
    """The nvcc that torch's extension builder will run, if the caller has imported that."""
    builder = sys.modules.get("torch.utils.cpp_extension")
    if builder and with_ninja and (command := variable("PYTORCH_NVCC").strip()):
        # It is a command line, which may start with ccache and end with options.
        words = ["".join(each) for each in re.findall(r"""["'](.*?)["']|(\S+)""", command)]
        program = next((w for w in words if "nvcc" in os.path.basename(w)), words[0])
        if path := which(program):
            return path
        raise ArchError(f"PYTORCH_NVCC is {command!r}, which runs no program; correct or unset it")
    home = getattr(builder, "CUDA_HOME", None)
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
