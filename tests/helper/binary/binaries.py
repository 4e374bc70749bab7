"""Hand-made binaries, for layouts and sizes that a compiler does not readily produce."""

import io
import re
import struct
import zipfile

KINDS = {"compute": 1, "sm": 2, "lto": 8, "tile": 0x80}
SUFFIX_FLAGS = {"": 0, "a": 1 << 20, "f": 1 << 21}


def entry(name, size=8):
    kind, arch, suffix = re.fullmatch(r"([a-z]+)_(\d+)([af]?)", name).groups()
    fields = KINDS[kind], 0x101, 64, size, int(arch), SUFFIX_FLAGS[suffix]
    return struct.pack("<HHIQ12xI8xQ16x", *fields) + b"\xee" * size


def container(body):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def fatbin(*units, size=8):
    """Each unit is a string such as "sm_90 compute_90"."""
    return b"".join(container(b"".join(entry(n, size) for n in unit.split())) for unit in units)


def elf(data, relocatable=b"", copies=1, size=None):
    """A shared library. Its .nv_fatbin comes last, and may claim a `size` beyond `data`."""
    names = b"\0.nv_fatbin\0__nv_relfatbin\0"
    count = copies + 3
    names_at = 64 + 64 * count
    code_at = names_at + len(names)
    row = struct.Struct("<II16xQQ24x")
    header = b"\x7fELF\2\1\1" + struct.pack("<9xH22xQ10xHHH", 3, 64, 64, count, 1)
    rows = bytes(64) + row.pack(0, 3, names_at, len(names))
    rows += row.pack(1, 1, code_at + len(relocatable), size or len(data)) * copies
    rows += row.pack(12, 1, code_at, len(relocatable))
    return header + rows + names + relocatable + data


def library(*units, size=8):
    return elf(fatbin(*units, size=size))


def ar(members):
    """A static archive from (name, data) pairs."""
    parts = [b"!<arch>\n"]
    for name, data in members:
        parts += [f"{name:48}{len(data):<10}`\n".encode(), data, b"\n" * (len(data) % 2)]
    return b"".join(parts)


def wheel(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()
