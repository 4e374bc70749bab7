"""With relocatable code the final link holds the planned images, and the table tells the truth."""

import re
from pathlib import Path

import pytest

from archflags import ArchError, Source
from archflags._build.device_link import loadable
from archflags._rules.target import Image
from tests.helper.build.by_hand import Project
from tests.helper.builds import write

VARIANT = """
#include <archflags/variant.h>
const int entry = 1;
ARCHFLAGS_EXPORT_VARIANT(entry);
"""
SHARED = """
template <class T> __global__ void tile(T* p) {
#if ARCHFLAGS_HAS_WGMMA
  *p = 1;
#endif
}
template <class T> __global__ void fill(T* p) { *p = 1; }
extern "C" int ME(float* p) { return fill<<<1, 1>>>(p), tile<<<1, 1>>>((TILE*)p), 0; }
"""


def images(text):
    return tuple(map(Image.from_name, text.split()))


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        ("sm_80 compute_80", "sm_80 compute_80", "sm_80 compute_80"),
        ("sm_80 sm_90", "sm_90a", "sm_80 sm_90"),
        ("sm_120", "sm_120f", "sm_120"),
        ("sm_80 compute_80", "sm_90a", "sm_80 sm_90a"),  # nvlink compiles the PTX for 9.0a
        ("sm_80 compute_80", "sm_100 compute_100", "sm_80 sm_100 compute_100"),
        ("compute_90", "sm_80 compute_80", "compute_90"),
    ],
)
def test_which_images_load_after_a_device_link(own, other, expected):
    assert loadable(images(own), [images(own), images(other)]) == images(expected)


def declarations(folder, narrow="narrow.cu"):
    return [
        Source(folder / narrow, requires="wgmma"),
        Source(folder / "portable.cu", op="op", variant="portable", allow_stubs="tile"),
    ]


@pytest.fixture(scope="module")
def compiled(nvcc, tmp_path_factory):
    files = {
        "narrow.cu": f"#define ME narrow\n#define TILE int\n{SHARED}",
        "clash.cu": f"#define ME clash\n#define TILE float\n{SHARED}",
        "portable.cu": f"#define ME portable\n#define TILE float\n{VARIANT}{SHARED}",
    }
    folder = write(tmp_path_factory.mktemp("rdc"), files)
    sources = [*declarations(folder), declarations(folder, "clash.cu")[0]]
    rdc = Project(folder, "8.0+PTX;9.0", sources, ["-rdc=true"]).compile()
    rdc.device_link("narrow.o portable.o")
    return rdc


@pytest.fixture
def rdc(compiled):
    compiled.plan(declarations(compiled.folder), relocatable=True)
    return compiled


def test_the_table_drops_the_jit_that_a_narrower_source_prevents(rdc, runtime, capsys):
    [warning] = rdc.build.warnings
    assert re.match(r"op:portable of demo does not reach 8\.7, 10\.0, .*later GPUs: ", warning)
    ranges = re.search(r"kLoadsOn0\[\] = (.*);", Path(rdc.build.table).read_text())[1]
    loaded = [
        gpu for a, b in re.findall(r"(\d+), (\d+)", ranges) for gpu in range(int(a), int(b) + 1)
    ]
    assert {80, 89, 90} <= set(loaded) and max(loaded) < 100

    [call] = runtime.call([rdc.link_and_check("narrow.o portable.o dlink.o")], ["portable"])
    assert call.events[0].machine_code == {"sm_80": True, "sm_90": True, "sm_90a": True}
    assert capsys.readouterr().err == ""


def test_a_table_that_was_planned_without_rdc_is_refused(rdc):
    rdc.plan(declarations(rdc.folder))
    with pytest.raises(
        ArchError, match=r"op:portable .* does not reach .* the plan did not see -rdc"
    ):
        rdc.link_and_check("narrow.o portable.o dlink.o")


def test_a_shared_kernel_that_loses_its_instructions_is_refused(rdc):
    rdc.plan(declarations(rdc.folder, "clash.cu"), relocatable=True)
    rdc.device_link("clash.o portable.o", output="merged.o")
    with pytest.raises(ArchError) as error:
        rdc.link_and_check("clash.o portable.o merged.o")
    assert re.search(r"tile of clash\.o .* on 9\.0, runs the copy of portable\.o", str(error.value))


def test_a_device_link_for_too_few_images_is_refused(rdc):
    rdc.device_link("narrow.o portable.o", ["-gencode=arch=compute_90a,code=sm_90a"], "few.o")
    with pytest.raises(ArchError, match=r"planned for sm_80 sm_90 sm_90a, but .* has sm_90a"):
        rdc.link_and_check("narrow.o portable.o few.o")

    rdc.plan(declarations(rdc.folder)[:1], relocatable=True)
    rdc.archive("core.a", "portable.o")
    with pytest.raises(ArchError, match=r"core\.a\(portable\.o\) .* no image for 8\.0, 8\.6"):
        rdc.link_and_check("narrow.o few.o core.a")
