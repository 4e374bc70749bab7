"""`inspect` as a process with little memory and processor time: huge input, and the limits."""

import os
import struct
import sys

import pytest

from archflags._binary import read_units
from archflags._binary._region import Region
from tests.helper.binary.binaries import ar, container, elf, entry, fatbin, library, wheel
from tests.tools import ROOT, run

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (64 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
from archflags._cli import main
sys.exit(main())
"""


def capped_inspect(path):
    result = run(sys.executable, "-c", CAPPED, "inspect", path, cwd=ROOT, check=False)
    return result.returncode, result.stdout


def nested(pack, depth):
    data = library("sm_90")
    for _ in range(depth):
        data = pack(data)
    return data


def in_wheel(data):
    return wheel({"inner.whl": data})


def in_archive(data):
    return ar([("inner.a", data)])


def bomb():
    """Its directory declares five members of almost 4 GiB."""
    data = bytearray(wheel({f"{index}.so": library("sm_90") for index in range(5)}))
    at = 0
    while (at := data.find(b"PK\1\2", at + 1)) > 0:
        struct.pack_into("<I", data, at + 24, 0xFFFF0000)
    return bytes(data)


def long_directory():
    whole = wheel({"a": b""})
    start, end = whole.index(b"PK\1\2"), whole.index(b"PK\5\6")
    directory, trailer = whole[start:end] * 750_000, bytearray(whole[end:])
    struct.pack_into("<I", trailer, 12, len(directory))
    return whole[:start] + directory + trailer


PAST_LIMITS = {
    "directory": (long_directory, "more than 32 MiB"),
    "wheels": (lambda: nested(in_wheel, 5), "nested more than 4 deep"),
    "archives": (lambda: nested(in_archive, 2000), "nested more than 4 deep"),
    "unpacked": (bomb, "unpacks to more than 16 GiB"),
    "unpacked within": (lambda: in_wheel(bomb()), "unpacks to more than 16 GiB"),
    "unit": (lambda: container(entry("sm_90") * 70_000), "more than 65,536 images"),
    "groups": (
        lambda: fatbin(*(" ".join(f"sm_{n}" for n in range(i, i + 1000)) for i in range(101))),
        "more than 100,000 images",
    ),
}


@pytest.mark.parametrize("case", PAST_LIMITS)
def test_input_past_a_limit_is_refused(tmp_path, case):
    make, message = PAST_LIMITS[case]
    (tmp_path / "a").write_bytes(make())
    status, output = capped_inspect(tmp_path / "a")
    assert (status, message in output) == (2, True), output


@pytest.mark.parametrize("pack", [in_wheel, in_archive])
def test_nesting_at_the_limit_is_read(tmp_path, pack):
    (tmp_path / "a").write_bytes(nested(pack, 4))
    assert len(list(read_units(tmp_path / "a"))) == 1


def test_a_library_of_8_gib(tmp_path):
    size = 8 << 30
    headers = bytearray(fatbin("sm_90a", size=0))
    struct.pack_into("<Q", headers, 8, 64 + size)
    struct.pack_into("<Q", headers, 24, size)
    start = elf(bytes(headers), size=len(headers) + size)
    (tmp_path / "a").write_bytes(start)
    os.truncate(tmp_path / "a", len(start) + size)  # a hole, which takes no disk
    status, output = capped_inspect(tmp_path / "a")
    (tmp_path / "a").unlink()
    assert (status, f"{size:,}" in output) == (0, True), output


def test_a_wheel_member_larger_than_memory(tmp_path):
    (tmp_path / "a").write_bytes(wheel({"a.so": library("sm_90a", size=80 << 20)}))
    status, output = capped_inspect(tmp_path / "a")
    assert (status, "sm_90a" in output) == (0, True), output


SHAPES = {
    "units": lambda n: library(*["sm_80 sm_90"] * n),
    "images": lambda n: library("sm_80 " * n),
    "padding": lambda n: elf(bytes(1000 * n) + fatbin("sm_80")),
    "sections": lambda n: elf(b"", copies=n),
    "archive": lambda n: ar([("a.o", library("sm_80"))] * n),
    "wheel": lambda n: wheel({f"{index}.so": library("sm_80") for index in range(n)}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_reads_grow_in_step_with_the_input(tmp_path, monkeypatch, shape):
    reads, peek = [], Region.peek
    monkeypatch.setattr(Region, "peek", lambda *args: reads.append(args[2]) or peek(*args))
    totals = []
    for count in (50, 500):
        reads.clear()
        (tmp_path / "a").write_bytes(SHAPES[shape](count))
        list(read_units(tmp_path / "a"))
        totals.append(sum(reads))
    assert 5 * totals[0] < totals[1] < 10.5 * totals[0]
