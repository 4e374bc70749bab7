"""The installed package serves a C program, with neither Python nor CUDA's headers."""

import json
import shutil
from pathlib import Path

import pytest

import archflags_nvfp4 as nvfp4
from tests.tools import ROOT, need_tool, run

HEADERS = sorted(path.name for path in (ROOT / "csrc/include/archflags_nvfp4").iterdir())


@pytest.fixture(scope="module")
def prefix(library, tmp_path_factory):
    """A copy of the installed files, since a package must not remember where it was built."""
    installed = Path(library).parent.parent
    if not (installed / "lib/cmake/archflags_nvfp4").is_dir():
        pytest.skip("the library is not an installed one")
    copy = tmp_path_factory.mktemp("site packages")
    for folder in ("include", "lib"):
        shutil.copytree(installed / folder, copy / folder)
    return copy


def test_the_example_prints_the_table(prefix, tmp_path):
    cmake, package = need_tool("cmake"), prefix / "lib/cmake/archflags_nvfp4"
    run(cmake, "-S", ROOT / "examples/c", "-B", tmp_path, f"-Darchflags_nvfp4_DIR={package}")
    run(cmake, "--build", tmp_path)
    assert json.loads(run(tmp_path / "table").stdout) == nvfp4.table()
    assert json.loads(run(tmp_path / "table", 121).stdout) == nvfp4.table("12.1")
    refused = run(tmp_path / "table", -1, check=False)
    assert refused.returncode == 2 and "such as 121" in refused.stdout


@pytest.mark.parametrize("header", HEADERS)
def test_each_header_is_c99_by_itself(prefix, header):
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", "-xc"]
    source = f"#include <archflags_nvfp4/{header}>\n"
    run(need_tool("gcc"), *strict, "-I", prefix / "include", "-", input=source)
