"""The library's own kernels give the same bits on Hopper and in the simulator.

There is no record of these, since a change of tile may rightly change them.
"""

import sys

import pytest
import torch

from tests.simulator.library import Build
from tests.simulator.truth import library_bits
from tests.tools import ROOT, run


@pytest.mark.gpu
def test_portable_on_both(tmp_path):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the simulator rounds 16-bit products as Hopper does")
    Build()  # skips if there is none to simulate
    residues = dict(library_bits.residues("portable"))
    assert all(out.count_nonzero() > out.numel() / 2 for out in residues.values())
    conversions = dict(library_bits.conversions("portable"))
    torch.save({"residues": residues, "conversions": conversions}, tmp_path / "hopper.pt")

    count = torch.cuda.get_device_properties(0).multi_processor_count  # it decides the slices of K
    report = run(
        *(sys.executable, "-m", "pytest", "-p", "tests.simulator.plugin", library_bits.__file__),
        *("--gpu=9.0", "--variants=portable", f"--multiprocessors={count}"),
        env={library_bits.RESULTS_VARIABLE: tmp_path / "hopper.pt"},
        cwd=ROOT,
    )
    assert " 2 passed" in report.stdout
