"""Fuzzes the binary reader: any input is read or refused, quickly, with no other exception.

pip install atheris && python -m tests.helper.binary.fuzz_reader CORPUS -max_total_time=120
"""

import contextlib
import io
import struct
import sys
import zipfile
from pathlib import Path

from archflags import parse
from tests.helper.binary.binaries import ar, elf, fatbin, library, linked, wheel

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports() if __name__ == "__main__" else contextlib.nullcontext():
    from archflags._binary._region import BinaryError, Region
    from archflags._binary._walk import binary_units
    from archflags._cli._inspect_json import as_json
    from archflags._diagnose.computer import Computer
    from archflags._diagnose.inspection import Inspection
    from archflags._diagnose.kernels import ReaderFor, judge_kernels

DATA = Path(__file__).parent / "data"
EXPECTED = parse("9.0a+PTX 12.0f").images
COMPUTERS = [Computer(121), Computer(87, (12, 2), "aarch64", (12, 8), frozenset([12]))]


def seeds():
    code = fatbin("sm_90a compute_90", "lto_100f")
    shared = library("sm_90a compute_90", "sm_120f")

    def coff(start, name):
        section = struct.pack("<8sI4xII16x", name, len(code), len(code), start + 75)
        return struct.pack("<HH4xI8x", 0x8664, 1, start + 60) + section + b"__nv_relfatbin\0" + code

    archive = ar([("//", b"long.o/\n"), ("/0", shared), ("#1/4", b"b.o\0" + coff(0, b"/0"))])
    return [
        shared,
        wheel({f"sm{n}/a_cu12.so": linked(f"compute_{n}@8.7+zstd") for n in (80, 90)}, 0),
        linked("sm_80 compute_80@9.0"),
        elf(fatbin("sm_80"), relocatable=code),
        archive,
        coff(0, b"/0"),
        struct.pack("<2s58xI4s", b"MZ", 64, b"PE") + coff(68, b".nv_fatb"),
        wheel({"a.so": shared, "b.whl": wheel({"c.a": archive})}),
        wheel({"a.so": shared}, zipfile.ZIP_STORED),
        *((DATA / f"{name}.fatbin").read_bytes() for name in ("concat-lineinfo", "plain", "lz4")),
    ]


def read_or_refuse(data):
    """Whether its headers can be read. It is then read again, with its kernels."""
    file = Region(io.BytesIO(data), 0, len(data), "input")
    try:
        as_json("input", Inspection(binary_units(file), COMPUTERS, EXPECTED, strict=True))
    except BinaryError:
        return False
    with contextlib.suppress(BinaryError):
        for verdict in Inspection(binary_units(file, ReaderFor([121])), COMPUTERS).verdicts:
            judge_kernels(verdict.used)
    return True


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for index, seed in enumerate(seeds()):
        (corpus / f"seed{index}").write_bytes(seed)
    atheris.Setup(sys.argv, read_or_refuse)
    atheris.Fuzz()
