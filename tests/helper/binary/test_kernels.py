"""Kernels and stubs, in what nvcc really builds. nvdisasm is the outside truth."""

import importlib.util
import json
import re
import struct
import sys
from pathlib import Path

import pytest

from archflags._binary import (
    BinaryError,
    CodeReader,
    _payload,
    _sass,
    demangle,
    read_units,
    short_name,
)
from archflags._binary._stubs import NO_MMA
from tests.helper.binary.binaries import container, fatbin
from tests.helper.binary.oracle import DATA, disassembly, gencode
from tests.tools import ROOT, need_tool, run

BUILDS = {
    "plain": ["-fatbin", *gencode("sm_75 compute_75 sm_90a sm_100f sm_120")],
    "relocatable": ["-dc", *gencode("sm_75 sm_90 compute_90")],
    "debug": ["-fatbin", "-G", *gencode("sm_90")],
}
REASONS = {
    "stub_exits": "it only exits",
    "stub_traps": "it only traps",
    "stub_asserts": "it only asserts",
    "stub_prints": "it only prints",
    "stub_calls": "it only prints and traps",
    "stub_no_mma": NO_MMA,
    "stub_no_mma_or_message": NO_MMA,
    "stub_no_mma_after_loading": NO_MMA,
}


def codes(path, **options):
    units = read_units(path, CodeReader(**options))
    return [(entry.name, entry.code) for unit in units for entry in unit.entries]


def stubs(code):
    return {kernel.name: kernel.stub for kernel in code.kernels if kernel.stub}


def compiled(folder, source, *options, nvcc=None):
    (folder / "k.cu").write_text(source)
    run(nvcc or need_tool("nvcc"), *options, "k.cu", "-o", "k.out", cwd=folder)
    return folder / "k.out"


@pytest.fixture(scope="module")
def builds(nvcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    for name, options in BUILDS.items():
        run(nvcc, *options, DATA / "stubs.cu", "-o", folder / f"{name}.o")
    linking = ["-dlink", *gencode("sm_75 sm_90"), "relocatable.o", "-o", "linked.o"]
    run(nvcc, *linking, cwd=folder)
    return folder


@pytest.mark.parametrize("build", ["plain", "relocatable", "linked"])
def test_each_stub_is_found_with_its_reason(builds, build):
    found = codes(builds / f"{build}.o")
    assert len(found) >= 2
    for image, code in found:
        without_mma = {"needs_ampere": NO_MMA} if image.endswith("_75") else {}
        assert (stubs(code), code.unchecked) == ({**REASONS, **without_mma}, ""), image
        assert len(code.kernels) == 19


def test_debug_code(builds):
    [(_, code)] = codes(builds / "debug.o")
    assert set(stubs(code)) == {name for name in REASONS if "mma" not in name}


def test_names_opcodes_and_branches_are_nvdisasms(builds):
    ours = [code for image, code in codes(builds / "plain.o") if image.startswith("sm_")]
    seen = set()
    for code, (image, functions) in zip(ours, disassembly(builds / "plain.o"), strict=True):
        assert sorted(kernel.name for kernel in code.kernels) == sorted(functions)
        seen |= check_against_listing(image, functions)
    assert seen >= {"BPT", "BRA", "BSSY", "CALL.ABS", "CALL.REL", "EXIT", "HMMA", "LDG", "STS"}


def test_our_library_has_no_stub_and_its_mmas_are_found(library):
    found = codes(library)
    assert [(image, stubs(code), code.unchecked) for image, code in found] == [
        (image, {}, "") for image, _ in found
    ]
    ours = [code for image, code in found if image.startswith("sm_")]
    # One kernel of each kind is disassembled: all of them would take many seconds.
    sample = {kernel.uses: kernel.name for code in ours for kernel in code.kernels}
    features = {"HGMMA": "wgmma", "QGMMA": "wgmma", "UTCOMMA": "tcgen05", "OMMA": "nvfp4_mma_sync"}
    checked = set()
    for image, functions in disassembly(library, "-fun", ",".join(sample.values())):
        check_against_listing(image, functions)
        for name, instructions in functions.items():
            listed = {each.mnemonic.split(".")[0] for each in instructions}
            uses = frozenset(features[mnemonic] for mnemonic in features.keys() & listed)
            assert sample[uses] == name
            checked.add(uses)
    assert checked == set(sample)


def check_against_listing(image, functions):
    """Returns the names in our table of opcodes that the listing confirms."""
    names = {number: name for name, number in _sass.OPCODES.items()}
    seen = set()
    for instructions in functions.values():
        code = b"".join(each.code for each in instructions)
        ops = _sass.operations(code)
        listed = set()
        for op, each in zip(ops, instructions, strict=True):
            if name := names.get(ord(op)):
                assert name.split(".")[0] in each.mnemonic, (image, each)
                seen.add(name)
            elif not re.search(_sass._WORK, op):
                assert not re.match(r"ST|ATOM|RED\b|SU|\w*MMA", each.mnemonic), (image, each)
            if re.match(r"BRA|BSSY|CALL\.REL", each.mnemonic):
                listed.add(int(each.operands.split()[-1], 16) // 16)
        assert _sass.branch_targets(code, ops, int(image[3:].rstrip("af"))) == listed
    return seen


def test_what_is_empty_on_purpose_or_defined_elsewhere_is_no_stub(tmp_path):
    source = """
    #include <archflags/variant.h>
    #include <cub/util_device.cuh>
    namespace ARCHFLAGS_NAMESPACE { const int entry = 1; }
    ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
    __device__ void elsewhere();
    __global__ void calls() { elsewhere(); }
    template <class T> static __global__ void empty(T*) {}
    void* use() { return (void*)empty<float>; }
    """
    options = ["-fatbin", "-rdc=true", f"-I{ROOT}/archflags/include", "-DARCHFLAGS_NAMESPACE=ns"]
    [(_, code)] = codes(compiled(tmp_path, source, *options, *gencode("sm_80")))
    assert len(code.kernels) == 4
    assert demangle(list(stubs(code))) == ["void empty<float>(float*)"]


@pytest.fixture(scope="module")
def packed(nvcc, tmp_path_factory):
    files = {}
    for packing, mode in {"zstd": "size", "LZ4": "speed"}.items():
        options = ["-fatbin", "-Xfatbin=-compress-all", f"--compress-mode={mode}"]
        folder = tmp_path_factory.mktemp(packing)
        files[packing] = compiled(folder, "__global__ void k() {}", *options, *gencode("sm_90"))
        assert [e.packing for unit in read_units(files[packing]) for e in unit.entries] == [packing]
    return files


@pytest.mark.parametrize("packing", ["zstd", "LZ4"])
@pytest.mark.parametrize("source", ["_from_package", "_from_library"])
def test_each_unpacker(packed, monkeypatch, tmp_path, packing, source):
    unpacker = getattr(_payload, source)(packing) or pytest.skip(f"no {packing} {source}")
    monkeypatch.setattr(_payload, "_unpacker", lambda _: unpacker)
    assert stubs(codes(packed[packing])[0][1]) == {"_Z1kv": "it only exits"}
    whole = packed[packing].read_bytes()
    for offset, value, message in (
        (16 + 16, 40, "truncated or corrupt"),  # the packed size
        (16 + 56, 1 << 20, "truncated or corrupt"),  # the unpacked size
        (16 + 56, 1 << 30, "more than 0.5 GiB"),
    ):
        (tmp_path / "a").write_bytes(
            whole[:offset] + struct.pack("<I", value) + whole[offset + 4 :]
        )
        with pytest.raises(BinaryError, match=message):
            codes(tmp_path / "a")


def test_the_standard_library_is_enough(packed):
    script = f"""
import json, sys
sys.path.append({str(ROOT)!r})
from archflags._binary import *
[unit] = read_units(sys.argv[1], CodeReader())
print(json.dumps(demangle([kernel.name for kernel in unit.entries[0].code.kernels])))
"""
    assert json.loads(run(sys.executable, "-IS", "-c", script, packed["zstd"]).stdout) == ["k()"]


def test_what_cannot_be_read_is_said_to_be_unchecked(packed, monkeypatch, tmp_path):
    data = bytearray(packed["zstd"].read_bytes())
    for arch in (61, 130):
        struct.pack_into("<I", data, 16 + 28, arch)
        (tmp_path / "a").write_bytes(data)
        _, code = codes(tmp_path / "a")[0]
        assert (len(code.kernels), stubs(code), "7.0 to 12.x" in code.unchecked) == (1, {}, True)
    (tmp_path / "a").write_bytes(fatbin("sm_90 compute_90 lto_90"))
    assert [code and code.unchecked for _, code in codes(tmp_path / "a")] == [
        "it is not a plain cubin",
        "it is not plain PTX",
        None,
    ]
    assert codes(tmp_path / "a", ptx=False)[1] == ("compute_90", None)
    monkeypatch.setattr(_payload, "_unpacker", lambda _: None)
    assert "install archflags[inspect]" in codes(packed["zstd"])[0][1].unchecked


def test_a_cut_cubin_is_refused(tmp_path):
    header = bytearray(fatbin("sm_90")[16:80])
    struct.pack_into("<Q", header, 8, 48)
    (tmp_path / "a").write_bytes(container(header + b"\x7fELF\2\1".ljust(48, b"\0")))
    with pytest.raises(BinaryError, match="sm_90 image is invalid"):
        codes(tmp_path / "a")


def test_concatenated_images():
    found = codes(DATA / "concat.fatbin")
    assert len(found) == 8
    assert {(len(code.kernels), code.unchecked, *stubs(code)) for _, code in found} == {(1, "")}


@pytest.mark.parametrize("demangler", ["pycxxfilt", "c++filt", None])
def test_demangling(monkeypatch, demangler):
    if demangler == "pycxxfilt":
        pytest.importorskip(demangler)
    else:
        monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
        monkeypatch.setenv("PATH", str(Path(need_tool(demangler)).parent) if demangler else "")
    long = "_ZN2ns4gemmI" + "3Tag" * 400 + "EEvv"  # past the default limit of GNU's demangler
    names = ["f", "_Zbad", "--help\n", "_ZN12_GLOBAL__N_14fillIfEEvPT_", long]
    found = demangle(names)
    assert found[:3] == names[:3]
    assert list(map(short_name, found[3:])) == (["fill", "ns::gemm"] if demangler else names[3:])


@pytest.mark.slow
def test_volta_is_read_and_pascal_is_only_listed(tmp_path):
    packages = ["cuda-version=12.9", "cuda-nvcc-tools", "cuda-nvcc-dev_linux-64", "cuda-cudart-dev"]
    prefix = tmp_path / "cuda"
    run(need_tool("micromamba"), "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages)
    source, options = (DATA / "stubs.cu").read_text(), ["-fatbin", *gencode("sm_61 sm_70")]
    found = dict(codes(compiled(tmp_path, source, *options, nvcc=prefix / "bin/nvcc")))
    assert stubs(found["sm_70"]) == REASONS
    assert found["sm_61"].unchecked and len(found["sm_61"].kernels) == 19


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "image", "is_stub"),
    [
        ("Sm100", "sm_100", True),
        ("Sm120", "sm_120", True),
        ("Sm100", "sm_107a", True),
        ("Sm100", "sm_100f", False),
    ],
)
def test_cutlass(nvcc, tmp_path, arch, image, is_stub):
    cutlass = Path(importlib.util.find_spec("cutlass_library").origin).parent / "source/include"
    if image == "sm_107a":
        toolkit = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.5.0"
        run(sys.executable, "-m", "pip", "install", f"--target={tmp_path}", toolkit)
        nvcc = tmp_path / "nvidia/cu13/bin/nvcc"
    options = ["-fatbin", "-std=c++17", "--expt-relaxed-constexpr", f"-I{cutlass}", "-DNDEBUG"]
    source = (DATA / "cutlass_nvfp4.cu").read_text()
    path = compiled(tmp_path, source, *options, f"-DARCH={arch}", *gencode(image), nvcc=nvcc)
    [(_, code)] = codes(path)
    assert [bool(kernel.stub) for kernel in code.kernels] == [is_stub]
