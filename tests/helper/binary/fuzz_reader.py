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
from tests.helper.binary.binaries import ar, elf, fatbin, library, wheel

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports() if __name__ == "__main__" else contextlib.nullcontext():
    from archflags._binary._region import BinaryError, Region
    from archflags._binary._walk import binary_units
    from archflags._diagnose.inventory import Inventory
    from archflags._diagnose.verdicts import judge_gpu, judge_list

EXPECTED = parse("9.0a+PTX 12.0f").images


def seeds():
    code = fatbin("sm_90a compute_90", "lto_100f")
    shared = library("sm_90a compute_90", "sm_120f")

    def coff(start, name):
        section = struct.pack("<8sI4xII16x", name, len(code), len(code), start + 75)
        return struct.pack("<HH4xI8x", 0x8664, 1, start + 60) + section + b"__nv_relfatbin\0" + code

    archive = ar([("//", b"long.o/\n"), ("/0", shared), ("#1/4", b"b.o\0" + coff(0, b"/0"))])
    return [
        shared,
        elf(fatbin("sm_80"), relocatable=code),
        archive,
        coff(0, b"/0"),
        struct.pack("<2s58xI4s", b"MZ", 64, b"PE") + coff(68, b".nv_fatb"),
        wheel({"a.so": shared, "b.whl": wheel({"c.a": archive})}),
        wheel({"a.so": shared}, zipfile.ZIP_STORED),
        (Path(__file__).parent / "data/concat-lineinfo.fatbin").read_bytes(),
    ]


def read_or_refuse(data):
    try:
        inventory = Inventory(binary_units(Region(io.BytesIO(data), 0, len(data), "input")))
    except BinaryError:
        return False
    for result in judge_gpu(inventory, 121, strict=True).loads:
        result.as_json()
    judge_list(inventory, EXPECTED, strict=True)
    return True


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for index, seed in enumerate(seeds()):
        (corpus / f"seed{index}").write_bytes(seed)
    atheris.Setup(sys.argv, read_or_refuse)
    atheris.Fuzz()
