"""Folders, wheels and installed packages, and input that is not what it should be."""

import io
import os
import random
import zipfile

import pytest

from archflags._binary import BinaryError, read_package_units, read_units
from tests.helper.binary.binaries import ar, container, elf, entry, fatbin, library, wheel
from tests.helper.binary.fuzz_reader import read_or_refuse, seeds
from tests.helper.binary.oracle import our_images

DATA_FILES = {
    "pkg/__init__.py": b"raise SystemExit('imported')",
    "pkg/weights.pt": wheel({"data.so": library("sm_75")}),
    "pkg/MZ.txt": b"MZ is the country code of Mozambique",
    "pkg/numbers.bin": b"\x64\x86" + bytes(30),
    "pkg/libc.so": b"GROUP ( libc.so.6 )",
    "pkg/empty": b"",
}
PACKAGE = {**DATA_FILES, "pkg/lib/liba.so.1": library("sm_90a"), "pkg.libs/b": library("sm_120f")}


def write_tree(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def test_a_wheel_and_its_unpacked_folder_agree(tmp_path):
    write_tree(tmp_path / "tree", PACKAGE)
    (tmp_path / "pkg.whl").write_bytes(wheel(PACKAGE))
    assert our_images(tmp_path / "pkg.whl") == ["sm_90a", "sm_120f"]
    assert our_images(tmp_path / "tree") == ["sm_90a", "sm_120f"]


def test_links_pipes_and_loops_in_a_folder(tmp_path):
    (tmp_path / "liba.so.1").write_bytes(library("sm_90a"))
    (tmp_path / "liba.so").symlink_to("liba.so.1")
    (tmp_path / "loop").symlink_to(".")
    (tmp_path / "self").symlink_to("self")
    (tmp_path / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    assert [unit.file for unit in read_units(tmp_path)] == [str(tmp_path / "liba.so.1")]
    with pytest.raises(BinaryError, match="is a pipe"):
        our_images(tmp_path / "pipe")


def test_an_installed_package_is_read_and_not_imported(tmp_path, monkeypatch):
    record = "".join(f"{name},,\n" for name in PACKAGE).encode()
    info = {"my_dist-1.dist-info/RECORD": record, "my_dist-1.dist-info/METADATA": b"Name: my-dist"}
    write_tree(tmp_path, {**PACKAGE, **info})
    monkeypatch.syspath_prepend(tmp_path)

    def images(name):
        return [entry.name for unit in read_package_units(name) for entry in unit.entries]

    assert images("My-Dist") == ["sm_90a", "sm_120f"]
    assert images("pkg") == ["sm_90a"]
    assert [read_package_units(name) for name in ("pkg.lib", "absent", "", "a/b")] == [None] * 4


def test_padding_and_unknown_kinds(tmp_path):
    unknown = container(b"\x40" + entry("sm_90")[1:])
    (tmp_path / "a").write_bytes(elf(fatbin("sm_80") + bytes(2003) + unknown + bytes(5)))
    assert our_images(tmp_path / "a") == ["sm_80", "kind64_90"]


def test_bsd_archive_names(tmp_path):
    (tmp_path / "a").write_bytes(ar([("#1/8", b"long.o\0\0" + library("sm_80"))]))
    assert [unit.file for unit in read_units(tmp_path / "a")] == [f"{tmp_path}/a(long.o)"]


def flip(data, index):
    return data[:index] + bytes([data[index] ^ 0xFF]) + data[index + 1 :]


BAD_FILES = {
    "empty": (b"", "it is empty"),
    "text": (b"<html>404</html>", "is not an ELF or Windows binary"),
    "thin": (b"!<thin>\n", "Inspect the objects that it names"),
    "stripped": (b"\x7fELF\2\1" + bytes(58), "has no section table"),
    "rubbish": (elf(b"this is no fat binary"), "no fat binary starts at byte"),
    "zero-sized header": (container(bytes(64)), "claims a size of 0 bytes"),
    "long image": (container(entry("sm_90")[:-1]), "runs 1 bytes past the end"),
    "overlap": (elf(fatbin("sm_90", size=9000), copies=9), "its sections overlap"),
    "cut wheel": (wheel(PACKAGE)[:-30], "it does not unpack"),
    "checksum": (flip(wheel({"a": library("sm_90")}, zipfile.ZIP_STORED), 300), "does not unpack"),
    "cut member": (wheel({"a.so": library("sm_90")[:-1]}), "/a.so is truncated"),
    "bzip2": (wheel({"a": b"a"}, zipfile.ZIP_BZIP2), "Unpack the archive"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_bad_files_get_a_reason(tmp_path, case):
    data, message = BAD_FILES[case]
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(BinaryError, match=message):
        our_images(tmp_path / "bad")


def test_mutated_files_are_read_or_refused():
    generator = random.Random(0)
    outcomes = set()
    for seed in seeds():
        for _ in range(300):
            mutant = io.BytesIO(seed)
            mutant.seek(generator.randrange(min(len(seed), generator.choice([600, 6000]))))
            mutant.write(generator.choice([b"\0" * 4, b"\xff" * 8, generator.randbytes(1)]))
            outcomes.add(read_or_refuse(mutant.getvalue()))
    assert outcomes == {True, False}
