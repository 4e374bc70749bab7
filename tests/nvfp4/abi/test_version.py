"""ARCHFLAGS_NVFP4_LIBRARY may name any file, so its ABI version is asked before anything else."""

import ctypes
import sys

import pytest

from archflags_nvfp4._abi.library import ABI_VERSION
from tests.tools import ROOT, need_tool, run

TABLE = 'int nvfp4_table(int gpu, const char** json) { *json = "{\\"kernels\\": []}"; return 0; }'


def table_of(source, folder):
    path = folder / "library.so"
    run(need_tool("gcc"), "-shared", "-fPIC", "-o", path, "-xc", "-", input=source)
    variables = {"PYTHONPATH": ROOT / "nvfp4", "ARCHFLAGS_NVFP4_LIBRARY": path}
    return run(sys.executable, "-m", "archflags_nvfp4", "table", env=variables, check=False)


def reporting(version):
    return f"int nvfp4_abi_version(void) {{ return {version}; }}\n{TABLE}"


def test_the_library_reports_the_version_of_its_headers(library):
    assert ctypes.CDLL(library).nvfp4_abi_version() == ABI_VERSION


@pytest.mark.parametrize("source", [TABLE, reporting(1), reporting(ABI_VERSION)])
def test_every_known_version_is_used(tmp_path, source):
    assert table_of(source, tmp_path).stdout.split() == ["op", "variant", "images"]


@pytest.mark.parametrize(
    "source, cause",
    [
        (reporting(ABI_VERSION + 1), f"has ABI version {ABI_VERSION + 1}"),
        (reporting(0), "has ABI version 0"),
        ("int other(void) { return 0; }", "nvfp4_table"),
    ],
)
def test_another_library_is_refused_with_the_fix(tmp_path, source, cause):
    result = table_of(source, tmp_path)
    assert result.returncode == 2 and "Traceback" not in result.stdout
    assert cause in result.stdout and "point ARCHFLAGS_NVFP4_LIBRARY at" in result.stdout
