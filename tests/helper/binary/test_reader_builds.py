"""The reader against cuobjdump, image for image and in order, on files that real tools built."""

import shutil

import pytest

from archflags._binary import BinaryError, read_units
from tests.helper.binary.oracle import (
    DATA,
    KERNEL,
    cuobjdump_images,
    gencode,
    our_images,
    parse_listing,
)
from tests.tools import need_tool, run

IMAGES = "sm_80 sm_90a compute_90a sm_120f"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "k.cu").write_text(KERNEL)
    (folder / "main.cc").write_text("int main() {}\n")

    def nvcc(*arguments):
        run(need_tool("nvcc"), "-Xcompiler=-fPIC", *arguments, cwd=folder)

    nvcc("-c", "k.cu", "-o", "plain.o", *gencode(IMAGES))
    nvcc("-c", "k.cu", "-o", "compressed.o", "-lineinfo", "-Xfatbin=-compress-all", "-arch=sm_86")
    nvcc("-dc", "k.cu", "-o", "an_object_with_relocatable_code.o", "-arch=sm_90")
    nvcc("-dc", "k.cu", "-o", "lto.o", *gencode("lto_90a"))
    nvcc("an_object_with_relocatable_code.o", "main.cc", "-o", "program", "-arch=sm_90")
    run(need_tool("g++"), "-shared", "plain.o", "-o", "libplain.so", cwd=folder)
    run(
        need_tool("ar"),
        "rcs",
        "libboth.a",
        "plain.o",
        "an_object_with_relocatable_code.o",
        cwd=folder,
    )
    run(
        need_tool("objcopy"),
        "-O",
        "binary",
        "-j",
        ".nv_fatbin",
        "plain.o",
        "raw.fatbin",
        cwd=folder,
    )
    return folder


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain.o", IMAGES),
        ("libplain.so", IMAGES),
        ("raw.fatbin", IMAGES),
        ("compressed.o", "sm_86 compute_86"),
        ("an_object_with_relocatable_code.o", "sm_90 compute_90"),
        ("lto.o", "lto_90a"),
        ("program", "sm_90 sm_90 compute_90"),
        ("libboth.a", f"{IMAGES} sm_90 compute_90"),
    ],
)
def test_agrees_with_cuobjdump(built, name, expected):
    assert our_images(built / name) == cuobjdump_images(built / name)
    assert sorted(our_images(built / name)) == sorted(expected.split())


def test_sizes_are_those_of_the_extracted_machine_code(built, tmp_path):
    run(need_tool("cuobjdump"), "-xelf", "all", built / "plain.o", cwd=tmp_path)
    (unit,) = read_units(built / "plain.o")
    ours = sorted(entry.size for entry in unit.entries if entry.name.startswith("sm_"))
    assert ours == sorted(file.stat().st_size for file in tmp_path.iterdir())


def test_relocatable_code_is_left_over_only_once_linked(built):
    assert [unit.leftover for unit in read_units(built / "program")] == [False, True]
    assert [unit.leftover for unit in read_units(built / "libboth.a")] == [False, False]


def test_archive_members_are_named(built):
    names = [unit.file.removeprefix(str(built)) for unit in read_units(built / "libboth.a")]
    assert names == ["/libboth.a(plain.o)", "/libboth.a(an_object_with_relocatable_code.o)"]


@pytest.mark.parametrize("section", [".nv_fatbin", "__nv_relfatbin"])
@pytest.mark.parametrize("target", ["pe-x86-64", "pe-bigobj-x86-64", "pei-x86-64", "elf32-big"])
def test_other_object_formats(built, tmp_path, target, section):
    if target not in run(need_tool("objcopy"), "--info").stdout.split():
        pytest.skip(f"this objcopy cannot write {target}")
    shutil.copy(built / "raw.fatbin", tmp_path)
    options = ["-I", "binary", "-O", target, f"--rename-section=.data={section}"]
    options += ["-B", "i386:x86-64"] if target.startswith("pe") else []
    run(need_tool("objcopy"), *options, "raw.fatbin", "k.obj", cwd=tmp_path)
    assert our_images(tmp_path / "k.obj") == cuobjdump_images(built / "plain.o")


@pytest.mark.parametrize("name", ["plain.o", "libplain.so", "libboth.a", "raw.fatbin"])
@pytest.mark.parametrize("kept", [0.01, 0.5, 0.99])
def test_a_truncated_file_is_refused(built, tmp_path, name, kept):
    data = (built / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(BinaryError, match=f"{name} is truncated or corrupt"):
        our_images(tmp_path / name)


@pytest.mark.parametrize("name", ["concat", "concat-lineinfo", "tile"])
def test_recorded_builds_of_a_newer_toolkit(name):
    listed = parse_listing((DATA / f"{name}.txt").read_text())
    assert listed
    assert our_images(DATA / f"{name}.fatbin") == listed


def test_concatenated_images_share_the_bytes_of_their_stream():
    file = DATA / "concat.fatbin"
    sizes = [entry.size for unit in read_units(file) for entry in unit.entries]
    assert min(sizes) > 0
    assert file.stat().st_size / 2 < sum(sizes) < file.stat().st_size
