"""The smaller GPU tests of every Blackwell row, on the simulator. scripts/simulate runs more."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.simulator import library
from tests.tools import ROOT, run

LEAST_COVERAGE = 0.95
LARGEST_TENSOR = 1_600_000  # enough for the split-K workspace of the largest tile


@pytest.mark.parametrize("gpu, variants", [("10.0", "sm100"), ("12.0", "sm12x,fp4_cvt")])
def test_every_row_passes_and_nearly_every_instruction_runs(gpu, variants, tmp_path):
    build, report = library.Build(), tmp_path / "coverage.json"
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    result = run(
        *(ROOT / "scripts/simulate", gpu, "--variants", variants, "-q", "--tb=short"),
        *(f"--largest-tensor={LARGEST_TENSOR}", f"--coverage={report}"),
        env={"ARCHFLAGS_NVFP4_BUILD": build.folder, "PATH": path, "PYTEST_ADDOPTS": None},
    )
    for variant in variants.split(","):
        assert re.search(rf":{variant}: \d+ mutants fail", result.stdout), "they were skipped"
    kernels = json.loads(report.read_text())
    assert {name.split(":")[1] for name in kernels} == set(variants.split(","))
    shares = {name: sum(ran for _, ran in lines) / len(lines) for name, lines in kernels.items()}
    assert {name: share for name, share in shares.items() if share < LEAST_COVERAGE} == {}


def test_fp4_cvt_has_the_same_ptx_for_every_target():
    """So one GPU's run of it speaks for the other's."""
    texts = {}
    for module in library.Build().modules():
        if module.variant == "fp4_cvt":
            text = module.path.read_text().replace(f".target {module.target}", "")
            assert texts.setdefault(module.op, text) == text, str(module)
    assert texts
