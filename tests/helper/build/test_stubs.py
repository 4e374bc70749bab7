"""Each image of a declared source holds real code. tests/helper/binary tests what a stub is."""

import shutil
from pathlib import Path

import pytest

from archflags import ArchError, Source
from archflags._binary import _payload
from archflags._build.check import check_object
from tests.helper.build.by_hand import Project
from tests.helper.builds import write

FILL = """
#ifdef ARCHFLAGS_NAMESPACE
#include <archflags/variant.h>
const int entry = 1;
ARCHFLAGS_EXPORT_VARIANT(entry);
#endif
namespace tiles {
template <int N> __global__ void fill(int* p) {
#ifdef __CUDA_ARCH_FEAT_SM100_ALL
  *p = N;
#endif
}
template __global__ void fill<1>(int*);
}
__global__ void smallest(int* p) { *p = 1; }
"""
LIST = "10.0a;10.3a"


def source(folder, **declared):
    return Source(folder / "fill.cu", requires="tcgen05", **declared)


@pytest.fixture(scope="module")
def row(nvcc, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("row"), {"fill.cu": FILL})
    sources = [source(folder, op="fill", variant="tc")]
    return Project(folder, LIST, sources, ["-Xfatbin=-compress-all"]).compile()


def check(row, allowed=()):
    row.plan([source(row.folder, op="fill", variant="tc", allow_stubs=allowed)])
    return row.link_and_check("fill.o")


@pytest.mark.parametrize("allowed", [(), "smallest", "ill", "other::fill"])
def test_a_stub_in_a_row_is_an_error(row, allowed):
    with pytest.raises(ArchError) as error:
        check(row, allowed)
    _, line, advice = str(error.value).splitlines()
    assert line == "  fill:tc: tiles::fill in sm_103a: it only exits" and "allow_stubs" in advice
    assert not (row.folder / "demo.so").exists()


@pytest.mark.parametrize(
    "allowed", ["fill", "tiles::fill", "tiles::*", "void tiles::fill<1>(int*)", "_ZN5tiles4fill*"]
)
def test_a_named_kernel_is_allowed(row, capsys, allowed):
    assert check(row, [allowed]).exists() and capsys.readouterr().err == ""


def test_with_no_unpacker_it_says_that_nothing_was_checked(row, capsys, monkeypatch):
    monkeypatch.setattr(_payload, "can_unpack", lambda packing: not packing)
    check(row)
    assert "fill:tc: not checked for stubs, because it is packed" in capsys.readouterr().err


@pytest.mark.parametrize(("arch_list", "image"), [("10.3a", "sm_103a"), ("compute_103a",) * 2])
def test_a_stub_in_another_declared_source_is_a_warning(nvcc, tmp_path, capsys, arch_list, image):
    write(tmp_path, {"fill.cu": FILL})
    Project(tmp_path, arch_list, [source(tmp_path)]).compile().link_and_check("fill.o")
    warning = capsys.readouterr().err
    assert warning.startswith("archflags: warning:") and f"tiles::fill in {image}" in warning


def test_one_object_can_be_checked_alone(row, tmp_path):
    row.plan([source(row.folder, op="fill", variant="tc")])
    path = shutil.copy(row.folder / "fill.o", tmp_path)
    with pytest.raises(ArchError, match="tiles::fill in sm_103a"):
        check_object(row.build.manifest, Path(path))
    assert not Path(path).exists()
