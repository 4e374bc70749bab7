"""The emulation can fail: a kernel that gives its scales to the wrong lanes does not pass."""

import sys
from pathlib import Path

import pytest

from archflags_nvfp4 import get_library
from tests import tools


@pytest.mark.gpu
def test_an_emulated_kernel_with_two_scale_lanes_swapped_fails():
    mutant = Path(get_library()).with_name("libarchflags_nvfp4_mutant.so")
    if not mutant.exists():
        pytest.skip("needs the emulation's libraries: use tests/csrc/emulation/run")
    result = tools.run(
        *(sys.executable, "-m", "pytest", "-q", "--tb=line", "-k", "sm12x_emulated"),
        "tests/nvfp4/ops/test_matmul.py::test_aligned_shapes",
        cwd=tools.ROOT,
        env={"ARCHFLAGS_NVFP4_LIBRARY": mutant},
        check=False,
    )
    summary = result.stdout.splitlines()[-1]
    print(summary)
    assert "differ from the fp64 product" in result.stdout, result.stdout
    assert "failed" in summary and "passed" not in summary
