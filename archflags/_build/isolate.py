"""Give each set of images its own launchers, by renaming them in the object that nvcc wrote.

Objects with the same images still share theirs. docs/proofs.md has the reasons for this design.
A process starts here for each object, so this module imports little.
"""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Sequence

from .._binary import read_units
from .._rules.errors import ArchError
from .elf import MAGIC, Elf
from .launchers import SUFFIX, Launchers

_REGISTERS = b"__cudaRegister"
_RELOCATABLE = b"__nv_relfatbin"


def is_relocatable(data: bytes) -> bool:
    return _RELOCATABLE in data


def isolate(path: str) -> None:
    """Rewrite an ELF object with GPU code, once. It keeps its time, which ninja has recorded."""
    with open(path, "rb") as file:
        data, status = file.read(), os.fstat(file.fileno())
    if (
        not data.startswith(MAGIC)
        or _REGISTERS not in data
        or not (elf := Elf(data, path)).is_object
    ):
        return
    images = sorted(entry.name for unit in read_units(path) for entry in unit.entries)
    suffix = f"{SUFFIX}{zlib.crc32(' '.join(images).encode())}"
    private = {at: elf.symbols[at] for at in Launchers(elf, is_relocatable(data)).private_symbols()}
    names = {at: each.name + suffix for at, each in private.items() if SUFFIX not in each.name}
    if not names:
        return
    # Other sources may call an explicit instantiation, or use a vtable, by its own name.
    aliased = {at for at in names if not private[at].is_local}
    aliased -= {at for at in aliased if elf.is_mutable(private[at].section)}
    # A new file, because a compiler cache may have linked the old one to its own copy.
    partial = f"{path}.partial"
    with open(partial, "wb") as output:
        output.write(elf.renamed(names, aliased))
    os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.replace(partial, path)


def launch(command: Sequence[str]) -> int:
    """Run a compiler's command line, and isolate the object that it writes. Returns its status."""
    import subprocess

    status = subprocess.call(command)
    output = _output(command)
    if status == 0 and output and os.path.isfile(output):
        try:
            isolate(output)
        except BaseException as error:
            os.unlink(output)  # or the next build would take it as finished
            if not isinstance(error, ArchError | OSError):
                raise
            print(f"archflags: error: {error}", file=sys.stderr)
            return 2
    return status if status >= 0 else 128 - status


def _output(command: Sequence[str]) -> str | None:
    for word, following in reversed(list(zip(command, [*command[1:], ""], strict=True))):
        option, equals, value = word.partition("=")
        if option in ("-o", "--output-file"):
            return value if equals else following
    return None
