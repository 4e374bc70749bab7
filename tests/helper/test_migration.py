"""Real CMake gives the examples of docs/migration.md the images in the tables below them."""

import re

import pytest

from archflags import _machine
from tests.helper.builds import INCLUDE, cmake_project, compiled_for, configure, kernels
from tests.tools import ROOT

PAGE = (ROOT / "docs/migration.md").read_text(encoding="utf-8")
EXAMPLES = [
    (code, arch_list, dict(re.findall(r"`(\w+\.cu)` \| `(.*)`", rows)))
    for code, below in re.findall(r"(?s)```cmake\n(.*?)```(.*?)\n## ", PAGE)
    for arch_list, rows in re.findall(
        r"\| With (?:`(.*)`|no list.*) \| Gets \|\n((?:.+\n)+)", below
    )
]


def test_each_table_is_found():
    assert len(EXAMPLES) == PAGE.count("| Gets |") > 0


@pytest.mark.parametrize(("code", "arch_list", "gets"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_example(nvcc, tmp_path, code, arch_list, gets):
    if _machine.read_toolkit(nvcc).version < (13, 0):
        pytest.skip("the tables are for CUDA 13")
    files = kernels(*re.findall(r"(\w+)\.cu\b", code))
    project = cmake_project(tmp_path, INCLUDE, "project(port CXX CUDA)", code, files=files)
    configure(project, arch_list or None)
    assert {path.split("/")[1]: names for path, names in compiled_for(project).items()} == gets
