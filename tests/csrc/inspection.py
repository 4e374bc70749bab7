"""What must hold of any build of the library. cuobjdump, nm and readelf are the outside truth."""

import collections
import functools
import json
import re
import sys
from pathlib import Path

from tests.tools import ROOT, cuobjdump, cuobjdump_images, need_tool, run

# What each variant exists for. Without its suffix, a target compiles traps or nothing in its place.
INSTRUCTIONS = {
    "gemm:sm100": "UTCOMMA",
    "grouped_gemm:sm100": "UTCOMMA",
    "gemm:sm12x": "OMMA.SF",
    "grouped_gemm:sm12x": "OMMA.SF",
    "quantize:fp4_cvt": "F2FP.SATFINITE.E2M1",
    "split_quantize:fp4_cvt": "F2FP.SATFINITE.E2M1",
    "dequantize:fp4_cvt": "F2FP.F16.E2M1",
    "gemm:sm90": "HGMMA",
    "linear:sm90": "HGMMA",
    "linear_fp8:sm90": "QGMMA",
    "experts:sm90": "HGMMA",
    "experts:sm12x": "OMMA.SF",
}
# These launch another row's kernel, which takes too long to compile twice.
BORROWS = {
    "grouped_gemm:sm90": "experts:sm90",
    "grouped_linear:sm90": "experts:sm90",
    "experts:sm100": "grouped_gemm:sm100",
}
UNITS = {"experts:sm90": 2}  # every other row has one source
PLAIN_CODE = (":portable", ":simple")
BLACKWELL = (":sm100", ":sm12x", ":fp4_cvt")
TILE_LOADS = re.compile(r"\s(UTMALDG|UBLKCP|LDGSTS|LDSM)\b")

Function = collections.namedtuple("Function", "image name text")


class Library:
    def __init__(self, path):
        self.path = path

    def table(self, *options):
        """From a new process, because one process cannot load two builds."""
        variables = {"ARCHFLAGS_NVFP4_LIBRARY": self.path, "PYTHONPATH": ROOT / "nvfp4"}
        command = sys.executable, "-m", "archflags_nvfp4", "table", "--json", *options
        return json.loads(run(*command, env=variables).stdout)

    @functools.cached_property
    def rows(self):
        return {f"{row['op']}:{row['variant']}": row["images"] for row in self.table()["kernels"]}

    def row_of(self, function):
        """A variant's namespace carries its op and its name, and every kernel lies inside one."""
        names = [r for r in self.rows if f"archflags_nvfp4_{r.replace(':', '_')}_" in function.name]
        assert len(names) == 1, f"{function.name} belongs to {names or 'no variant'}"
        return names[0]

    def _functions(self, heading, option):
        functions = []
        for part in cuobjdump(option, self.path).split("Fatbin elf code:")[1:]:
            image = re.search(r"arch = (\w+)", part)[1]
            pieces = re.split(heading, part.partition("Fatbin ptx code:")[0])[1:]
            functions += [Function(image, *pair) for pair in zip(*[iter(pieces)] * 2, strict=True)]
        assert functions
        return functions

    @functools.cached_property
    def code(self):
        return self._functions(r"Function : (\S+)", "-sass")

    @functools.cached_property
    def resources(self):
        return self._functions(r"Function (\S+):", "-res-usage")


def check_needs_no_driver(library):
    needed = re.findall(r"NEEDED.*\[(.*)\]", run(need_tool("readelf"), "-d", library.path).stdout)
    assert needed and not [name for name in needed if re.match("libcu|libnv|libtorch", name)]
    assert library.rows


def check_images_are_the_tables(library):
    promised = [i for row, images in library.rows.items() for i in images * UNITS.get(row, 1)]
    assert collections.Counter(cuobjdump_images(library.path)) == collections.Counter(promised)
    found = {(library.row_of(function), function.image) for function in library.resources}
    rows = library.rows.items()
    assert found == {(r, image) for r, images in rows for image in images if image[:3] == "sm_"}


def check_instructions(library):
    """Each image has its variant's instruction; so has each Blackwell kernel that loads tiles."""
    rows = [(row, images) for row, images in library.rows.items() if not row.endswith(PLAIN_CODE)]
    kernels = {(row, image): [] for row, images in rows for image in images if image[:3] == "sm_"}
    for function in library.code:
        kernels.get((library.row_of(function), function.image), []).append(function)
    for (row, image), functions in kernels.items():
        if row in BORROWS:
            assert (BORROWS[row], image) in kernels, f"{row} has no kernel to launch in {image}"
            continue
        assert row in INSTRUCTIONS, f"name the instruction that {row} exists for"
        having = [f for f in functions if re.search(rf"\s{re.escape(INSTRUCTIONS[row])}\b", f.text)]
        assert having, f"{row} is a stub in {image}"
        if row.endswith((":sm100", ":sm12x")):
            lacking = [f.name for f in functions if TILE_LOADS.search(f.text) and f not in having]
            assert not lacking, f"{lacking} lack their MMA in {image}"
        if row in ("gemm:sm100", "gemm:sm12x"):
            assert len(having) >= 2, f"{row} needs a small-M and a large-M tile in {image}"


def check_no_spills(library):
    """Spilled registers live on the stack, so a kernel with no stack has spilled none."""
    spills = [
        f"{f.image} {f.name}: {f.text.split()[:2]}"
        for f in library.resources
        if library.row_of(f).endswith(BLACKWELL)
        and not re.search(r"\bSTACK:0 .*\bLOCAL:0 ", f.text)
    ]
    assert not spills, "\n".join(spills)


def check_no_emulation(library):
    """The test builds name their variants so. A borrowed header fails check_instructions."""
    assert b"emulated" not in Path(library.path).read_bytes()


def check_exports(library):
    headers = "".join(p.read_text() for p in (ROOT / "csrc/include").rglob("*.h"))
    declared = set(re.findall(r"^NVFP4_API [^(;]*?(\w+)\(", headers, re.MULTILINE))
    symbols = run(need_tool("nm"), "-D", "--defined-only", library.path).stdout
    assert {line.split()[-1] for line in symbols.splitlines()} == declared


CHECKS = (
    check_needs_no_driver,
    check_images_are_the_tables,
    check_instructions,
    check_no_spills,
    check_no_emulation,
    check_exports,
)
