"""Find nvcc, and ask it and its ptxas what they can build."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from .._rules.errors import ArchError
from .._rules.facts import FEATURES, Version
from .._rules.parse import ARCH_FLAG
from .._rules.target import Target
from .._rules.toolkit import Toolkit, recorded_toolkit
from ._environment import variable
from ._programs import EXE, run_tool, which

_RELEASE = r"release (\d{1,3})\.(\d{1,3})\b"


class Nvcc(NamedTuple):
    path: str
    origin: str  # "CUDACXX", "CUDA_HOME", "CUDA_PATH", "PATH" or "PyPI"
    notices: tuple[str, ...] = ()


def find_nvcc() -> Nvcc | None:
    """The first nvcc of CUDACXX, CUDA_HOME, CUDA_PATH, PATH and NVIDIA's wheels on sys.path."""
    if compiler := variable("CUDACXX").strip():
        # CMake lets the variable carry options after the program.
        program = re.split(r"\s+-", compiler)[0].strip("\"'")
        path = which(compiler) or which(program)
        if path is None:
            raise ArchError(f"CUDACXX is {compiler!r}, which is not a program; correct or unset it")
        return Nvcc(path, "CUDACXX")
    notices: tuple[str, ...] = ()
    for name in ("CUDA_HOME", "CUDA_PATH"):
        if home := variable(name).strip().strip('"'):
            if path := nvcc_in(home):
                return Nvcc(path, name, notices)
            notices += (f"{name} is {home!r}, which has no bin/nvcc",)
    if path := which("nvcc"):
        return Nvcc(path, "PATH", notices)
    path = next(_pypi_nvccs(), None)
    return Nvcc(path, "PyPI", notices) if path else None


def nvcc_in(home: str) -> str | None:
    """The nvcc of the toolkit installed at `home`."""
    return which(os.path.join(home, "bin", "nvcc"))


def _pypi_nvccs() -> Iterator[str]:
    """Each nvcc that NVIDIA's wheels have put on sys.path, under nvidia/cu13 or its like."""
    for folder in sys.path:
        root = os.path.join(folder, "nvidia")
        for name in sorted(os.listdir(root), reverse=True) if os.path.isdir(root) else ():
            if re.fullmatch(r"cu\d+", name) and (path := nvcc_in(os.path.join(root, name))):
                yield path


def other_nvccs() -> list[str]:
    """The nvcc on PATH and the one in the usual folder: other build tools may choose those."""
    return [path for path in (which("nvcc"), nvcc_in("/usr/local/cuda")) if path]


def default_toolkit() -> Toolkit:
    """This machine's nvcc, or with a notice the newest recorded toolkit."""
    if nvcc := find_nvcc():
        return read_toolkit(nvcc.path)._replace(notices=nvcc.notices)
    newest = recorded_toolkit()
    notice = f"no nvcc in CUDACXX, CUDA_HOME or PATH; assuming the targets of CUDA {newest.release}"
    return newest._replace(notices=(notice,))


def read_toolkit(nvcc: str) -> Toolkit:
    """Ask an nvcc, or the toolkit in a folder, for its version and its targets."""
    path = nvcc_in(nvcc) if os.path.isdir(nvcc) else which(nvcc)
    if path is None:
        raise ArchError(f"there is no nvcc at {nvcc!r}")
    return _read_toolkit(path, os.stat(path).st_mtime_ns)


@functools.cache
def _read_toolkit(nvcc: str, _modified: int) -> Toolkit:
    release = _ask(nvcc, "--version", _RELEASE)[0]
    # --list-gpu-code omits the suffixes; the allowed values in --help have them.
    codes = _ask(nvcc, "--help", r"'sm_(\d{2,3})([af]?)'")
    targets = frozenset(Target(int(number), suffix) for number, suffix in codes)
    version = (int(release[0]), int(release[1]))
    return Toolkit(version, targets, nvcc, functools.partial(_probe_features, nvcc))


def _ask(nvcc: str, option: str, pattern: str) -> list[tuple[str, str]]:
    status, output = run_tool([nvcc, option])
    found = re.findall(pattern, output)
    if status != 0 or not found:
        raise ArchError(
            f"{nvcc} does not answer {option} as nvcc does: it exited with status {status} and "
            f"printed {output.strip()[:200]!r}. Point CUDACXX at a working nvcc."
        )
    return found


def toolkit_bin(nvcc: str) -> str:
    """The folder of the real nvcc, also when `nvcc` is a link or a wrapper script."""
    folder = os.path.dirname(os.path.realpath(nvcc))
    if os.path.isfile(os.path.join(folder, "nvcc.profile")):
        return folder
    _, output = run_tool([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull])
    here = re.search(r"^#\$ _HERE_=(.+?)\r?$", output, re.MULTILINE)
    return here[1] if here else folder


def nvvm_version(nvcc: str) -> Version:
    """The release of the NVVM that `nvcc` calls, which signs the PTX of an empty file."""
    import tempfile

    # The host compiler is the one that a build would use. Architectures stay out, because -ptx
    # takes only one.
    host = variable("CUDAHOSTCXX").strip()
    options = ["-ccbin", host] if host else []
    _, dash, rest = variable("CUDACXX").partition(" -")
    flags = {
        "NVCC_PREPEND_FLAGS": f"{variable('NVCC_PREPEND_FLAGS')}{dash}{rest}",
        "NVCC_APPEND_FLAGS": variable("NVCC_APPEND_FLAGS"),
    }
    variables = {name: ARCH_FLAG.sub("", value) for name, value in flags.items()}
    with tempfile.TemporaryDirectory() as folder:
        source, ptx = os.path.join(folder, "empty.cu"), os.path.join(folder, "empty.ptx")
        open(source, "wb").close()
        status, output = run_tool([nvcc, *options, "-ptx", source, "-o", ptx], variables)
        if status == 0 and os.path.isfile(ptx):
            with open(ptx, encoding="ascii", errors="replace") as file:
                if release := re.search(_RELEASE, file.read(4096)):
                    return int(release[1]), int(release[2])
    raise ArchError(f"{nvcc} cannot compile an empty file: {' '.join(output.split())[:300]}")


_PROBE = """.version {version}
.target sm_{target}
.address_size 64
.visible .entry probe() {{
  .reg .b32 r; .reg .b64 d; .reg .f32 f; .reg .b16 h; .reg .b8 b; .reg .pred p;
  {body}
  ret;
}}
"""


@functools.cache
def _probe_features(nvcc: str, target: Target) -> frozenset[str]:
    """The features whose instructions the toolkit's ptxas assembles for `target`."""
    import tempfile

    # Debian keeps ptxas beside its wrapper of nvcc, not beside the real one.
    ptxas = which(os.path.join(toolkit_bin(nvcc), "ptxas"))
    ptxas = ptxas or os.path.join(os.path.dirname(nvcc), "ptxas" + EXE)
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = os.path.join(folder, "probe.ptx"), os.path.join(folder, "probe.cubin")

        def assemble(version: str, body: str) -> tuple[int, str]:
            with open(source, "w", encoding="ascii") as file:
                file.write(_PROBE.format(version=version, target=target.code, body=body))
            return run_tool([ptxas, f"-arch=sm_{target.code}", source, "-o", cubin])

        # ptxas names the newest PTX version that it knows only when it is given a newer one.
        newest = re.search(r"current version is '(\d+\.\d+)'", assemble("99.9", "")[1])
        version = newest[1] if newest else "99.9"
        status, output = assemble(version, "")
        if status != 0:
            raise ArchError(f"cannot learn the features of {target} from {ptxas}: {output[:300]}")
        return frozenset(
            name
            for name, feature in FEATURES.items()
            if any(assemble(version, probe)[0] == 0 for probe in feature.probes)
        )
