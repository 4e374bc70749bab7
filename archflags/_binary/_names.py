"""Kernels' names as people read them."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence

MAX_DEMANGLED = 1 << 20
_SECONDS, _MEMORY = 60, 1 << 30
_WITH_PYCXXFILT = """
import sys, pycxxfilt
for name in sys.stdin.read().split():
    try: print(pycxxfilt.demangle(name) or name)
    except ValueError: print(name)
"""


def demangle(names: Sequence[str]) -> list[str]:
    """Each name demangled, or as it is if it is no C++ name or no demangler is at hand."""
    return list(each_demangled(names))


def each_demangled(names: Sequence[str]) -> Iterator[str]:
    """As `demangle`, one at a time: a CUTLASS kernel's name can take 100 kB."""
    # Relocatable code puts the file's name before that of a static kernel.
    found = [re.fullmatch(r"(?:__nv_static_\w{1,300}?_)?(_Z\w+)", name, re.ASCII) for name in names]
    lines = _filter([match[1] for match in found if match])
    for name, match in zip(names, found, strict=True):
        yield next(lines, name) if match else name


def short_name(demangled: str) -> str:
    """`ns::fill` for `void ns::fill<float>(float*)`."""
    text = demangled.replace("(anonymous namespace)::", "")
    if usual := re.match(r"void ([\w:]+)<", text):  # spares reading the arguments
        return usual[1]
    kept, depth = [], 0
    for piece in re.split(r"([<>()])", text):
        if piece in ("<", "("):
            depth += 1
        elif piece in (">", ")"):
            depth = max(0, depth - 1)
        elif not depth:
            kept.append(piece)
    return ("".join(kept).split() or [demangled])[-1]


def _filter(names: list[str]) -> Iterator[str]:
    """The demangler's lines, as far as it gets.

    It is a process with limits, because a short name can demangle to gigabytes.
    """
    import importlib.util
    import shutil
    import subprocess
    import tempfile

    if importlib.util.find_spec("pycxxfilt"):
        command = [sys.executable, "-c", _WITH_PYCXXFILT]
    elif program := shutil.which("c++filt"):
        # GNU's passes over long names unless it is told not to, and LLVM's lacks the option.
        usage = subprocess.run([program, "--help"], capture_output=True, check=False).stdout
        command = [program, "-n", *["--no-recurse-limit"] * (b"--no-recurse-limit" in usage)]
    else:
        return
    with tempfile.TemporaryFile() as source:
        source.write("".join(f"{name}\n" for name in names).encode())
        source.seek(0)
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(command, stdin=source, stdout=pipe, stderr=nowhere) as process:
            try:
                _limit(process.pid)
                assert process.stdout is not None
                while (line := process.stdout.readline(MAX_DEMANGLED)).endswith(b"\n"):
                    yield line.decode(errors="replace").rstrip()
            finally:
                process.kill()


def _limit(process: int) -> None:
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError):  # it has ended, or has lower limits already
            resource.prlimit(process, resource.RLIMIT_AS, (_MEMORY, _MEMORY))
            resource.prlimit(process, resource.RLIMIT_CPU, (_SECONDS, _SECONDS))
