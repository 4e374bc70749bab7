"""The library's Python code on the oldest torch that its metadata admits."""

import re

import pytest

from tests.tools import ROOT, need_tool, run

TESTS = ("released/test_python.py", "released/test_stored.py", "nvfp4/nn", "nvfp4/ops")


@pytest.mark.slow  # it downloads torch
def test_the_suite_passes_on_the_oldest_torch(tmp_path):
    oldest = re.search(r'"torch>=([\d.]+)"', (ROOT / "nvfp4/pyproject.toml").read_text())[1]
    # PyPI's wheel brings gigabytes of CUDA libraries, and conda-forge has a build without them.
    packages = "python=3.11", "pip", "numpy", f"pytorch={oldest}.0=cpu_generic*"
    run(
        need_tool("micromamba"),
        "create",
        "-y",
        "-p",
        tmp_path / "env",
        "-c",
        "conda-forge",
        *packages,
    )
    python = tmp_path / "env/bin/python"
    run(python, "-m", "pip", "install", "hypothesis", "pytest", "safetensors", "scikit-build-core")
    version = run(python, "-c", "import torch; print(torch.__version__)").stdout
    assert version.startswith(f"{oldest}.0")
    tests = [ROOT / "tests" / name for name in TESTS]
    run(python, "-m", "pytest", "-q", "-m", "not gpu", *tests, cwd=ROOT)
