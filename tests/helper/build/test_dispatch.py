"""The generated table and the C++ selection, compiled with the host compiler alone."""

import ctypes
import itertools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archflags
from archflags import Source
from archflags._build.generate import generate
from archflags._rules.plan import make_plan
from archflags._rules.toolkit import recorded_toolkit
from tests.helper.builds import write
from tests.helper.rules import strategies
from tests.tools import need_tool, run

TOOLKIT = recorded_toolkit()
REBUILD = 'cd "a b" && X="{list}" pip --no-cache-dir $HOME; \\ \'é\' ??/ */'

CALLER = r"""
#include <archflags/dispatch.h>

struct Entry { int largest; };
struct Other {};

// The variant's name, or the error.
extern "C" const char* choose(const char* op, int gpu, const char* forced, int size) {
  thread_local archflags::Selection<Entry> chosen;
  chosen = archflags::select<Entry>(op, gpu, forced, [&](const Entry& entry) {
    return size > entry.largest ? "too large" : nullptr;
  });
  return chosen ? chosen.row->variant : chosen.error.c_str();
}
extern "C" const char* choose_other(const char* op, int gpu) {
  thread_local std::string error;
  return (error = archflags::select<Other>(op, gpu).error).c_str();
}
extern "C" const char* json(int gpu) {
  thread_local std::string text;
  return (text = archflags::table_json(gpu)).c_str();
}
"""
# What ARCHFLAGS_EXPORT_VARIANT defines, without the kernel.
VARIANT = """
namespace %s {
const Entry entry = {%d};
archflags::detail::Export archflags_export() {
  return archflags::detail::make_export(entry, nullptr);
}
}
"""


def load(folder, plan):
    """A library of the plan's table. The first built variant takes sizes to 1, the next to 2..."""
    build = generate(plan, "demo", folder, REBUILD)
    variants = [VARIANT % (batch.key, rank) for rank, batch in enumerate(build.batches, 1)]
    write(folder, {"all.cpp": CALLER + "".join(variants) + '#include "archflags_table.cpp"\n'})
    options = ["-std=c++17", "-shared", "-fPIC", "-fno-rtti", "-Wall", "-Wextra", "-Werror"]
    options += [f"-I{path}" for path in build.include_dirs] + [f"-D{d}" for d in build.defines]
    run(need_tool("g++"), *options, folder / "all.cpp", "-o", folder / "demo.so")
    library = ctypes.CDLL(str(folder / "demo.so"), ctypes.RTLD_GLOBAL)
    for function in (library.choose, library.choose_other, library.json):
        function.restype = ctypes.c_char_p
    return library


def plan_for(text, rows):
    sources = [
        Source(f"{i}.cu", op=op, variant=name, **needs) for i, (op, name, needs) in enumerate(rows)
    ]
    return make_plan(archflags.resolve(text, TOOLKIT), TOOLKIT, sources)


ROWS = [
    ("gemm", "sm90", {"requires": "wgmma"}),
    ("gemm", "sm100", {"requires": "tcgen05"}),
    ("gemm", "portable", {}),
    ("quantize", "fp4_cvt", {"requires": "fp4_cvt"}),
    ("quantize", "portable", {}),
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return load(tmp_path_factory.mktemp("dispatch"), plan_for("9.0;12.0f", ROWS))


@pytest.fixture
def choose(library):
    def call(op, gpu, forced=None, size=0):
        return library.choose(op.encode(), gpu, forced and forced.encode(), size).decode()

    return call


@settings(max_examples=8)
@given(data=st.data())
def test_cpp_and_python_agree_for_every_gpu(tmp_path_factory, data):
    declared = data.draw(st.lists(strategies.needs(TOOLKIT), min_size=30, max_size=30))
    rows = [(f"op{i % 10}", f"v{i}", needs._asdict()) for i, needs in enumerate(declared)]
    entries = data.draw(st.lists(strategies.entries(TOOLKIT), min_size=3, max_size=8))
    plan = plan_for(";".join(entries), rows)
    library = load(tmp_path_factory.mktemp("table"), plan)
    for gpu in range(30, 200):
        expected = {source.op: None for source, _, _ in plan.rows}
        for source, _, fit in reversed(plan.rows):
            if any(image.runs_on(gpu) for image in fit.images):
                expected[source.op] = source.variant
        assert json.loads(library.json(gpu))["selected"] == expected
        for op, variant in expected.items():
            chosen = library.choose(op.encode(), gpu, None, 0).decode()
            assert chosen == variant or (variant is None and chosen.startswith("no variant"))


def test_the_first_row_that_loads_and_accepts(choose):
    assert choose("gemm", 90) == "sm90"
    assert choose("gemm", 90, size=2) == "portable"
    assert choose("gemm", 121) == "portable"
    assert choose("quantize", 121) == "fp4_cvt"
    assert choose("gemm", 90, "Portable") == "portable"


def test_the_error_has_the_gpu_every_reason_and_the_command(choose):
    assert choose("gemm", 103).splitlines() == [
        "no variant of gemm fits on this GPU (compute capability 10.3):",
        "  sm90: cannot run here: built for sm_90a",
        "  sm100: not built: it requires tcgen05, which no entry of 9.0;12.0f has; "
        "add 10.0f or 11.0f",
        "  portable: cannot run here: built for sm_90 sm_120f",
        "To rebuild for this GPU: " + REBUILD.replace("{list}", "9.0;12.0f;10.3"),
    ]


def test_a_forced_variant_never_falls_back(choose):
    assert "too large" in choose("gemm", 90, "sm90", size=2)
    error = choose("gemm", 120, "sm90")
    assert "cannot run here" in error and "To rebuild" not in error
    assert "no variant 'sm91'; it has gemm:sm90" in choose("gemm", 90, "sm91")
    assert "there is no op 'gem'" in choose("gem", 90)


def test_the_wrong_entry_type_is_an_error(library):
    assert b"another type" in library.choose_other(b"gemm", 90)


@pytest.mark.parametrize(
    "text",
    ["gemm:sm90", "quantize:fp4_cvt,gemm:sm90", ' "GEMM : sm90" ;\r\n', "sm90", "gemm：sm90，"],
)
def test_disable(choose, library, monkeypatch, text):
    monkeypatch.setenv("ARCHFLAGS_DISABLE", text)
    assert choose("gemm", 90) == "portable"
    assert "disabled by ARCHFLAGS_DISABLE" in choose("gemm", 90, "sm90")
    assert json.loads(library.json(90))["selected"]["gemm"] == "portable"


def test_unknown_names_in_disable_are_not_ignored(choose, library, monkeypatch, capfd):
    monkeypatch.setenv("ARCHFLAGS_DISABLE", "gemm:sm9\\")
    assert "names 'gemm:sm9\\'" in choose("gemm", 90)
    table = json.loads(library.json(90))
    assert table["selected"] == {"gemm": None, "quantize": "portable"}
    assert "gemm:sm9" in table["errors"][0]
    # Another library in the process may have this op.
    capfd.readouterr()
    monkeypatch.setenv("ARCHFLAGS_DISABLE", "attention:sm90")
    assert [choose("gemm", 90), choose("gemm", 90)] == ["sm90", "sm90"]
    assert capfd.readouterr().err.count("attention:sm90") == 1


def test_the_json(library):
    table = json.loads(library.json(0))
    assert table["kernels"][0] == {"op": "gemm", "variant": "sm90", "images": ["sm_90a"]}
    assert [row["variant"] for row in table["left_out"]] == ["sm100"]
    assert (table["arch_list"], table["cuda"]) == ("9.0;12.0f", TOOLKIT.release)
    assert "selected" not in table


def test_many_threads(choose):
    calls = list(itertools.product(["gemm", "quantize"], [80, 90, 120], [None], range(5))) * 100
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda call: choose(*call), calls)) == [choose(*c) for c in calls]


def test_two_libraries_keep_their_own_tables(library, tmp_path):
    other = load(tmp_path, plan_for("8.0", ROWS))
    assert [json.loads(each.json(0))["arch_list"] for each in (library, other)] == [
        "9.0;12.0f",
        "8.0",
    ]
    symbols = subprocess.check_output(
        ["nm", "-DC", "--defined-only", tmp_path / "demo.so"], text=True
    )
    assert "table" not in symbols and "archflags_export" not in symbols
