"""Hand-made binaries, for layouts and sizes that a compiler does not readily produce."""

import io
import re
import struct
import zipfile

KINDS = {"compute": 1, "sm": 2, "lto": 8, "tile": 0x80}
SUFFIX_FLAGS = {"": 0, "a": 1 << 20, "f": 1 << 21}


def entry(name, size=8):
    """After the image's name may come "@8.7", the version of its PTX, and "+zstd"."""
    pattern = r"([a-z]+)_(\d+)([af]?)(?:@(\d)\.(\d))?(\+zstd)?"
    kind, arch, suffix, major, minor, zstd = re.fullmatch(pattern, name).groups(0)
    flags = SUFFIX_FLAGS[suffix] | (0x8000 if zstd else 0)
    fields = KINDS[kind], 0x101, 64, size, int(minor), int(major), int(arch), flags
    return struct.pack("<HHIQ8xHHI8xQ16x", *fields) + b"\xee" * size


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


def linked(*units, machine="x86_64", cudart=13):
    """A library for a host, whose dynamic section asks for a libcudart."""
    data = bytearray(library(*units))
    names_at, size = len(data), len(data) + 32
    data += f"\0libcudart.so.{cudart}".encode().ljust(32, b"\0") + struct.pack("<QQ", 1, 1)
    table = len(data)
    data += data[64 : 64 + 4 * 64] + struct.pack("<II16xQQ24x", 0, 3, names_at, 32)
    data += struct.pack("<II16xQQI20x", 0, 6, size, 16, 4)
    struct.pack_into("<H", data, 18, {"x86_64": 62, "aarch64": 183}[machine])
    struct.pack_into("<Q", data, 40, table)
    struct.pack_into("<H", data, 60, 6)
    return bytes(data)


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
