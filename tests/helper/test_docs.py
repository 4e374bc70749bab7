"""The helper's pages say what the code does."""

import doctest
import re
import runpy
import shlex

import pytest

import archflags
from archflags import backend
from tests.tools import ROOT

PAGES = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md")}
ARCH_LISTS = PAGES["arch-lists.md"]
WITH_EXAMPLES = ("arch-lists.md", "declarations.md", "migration.md")
COMMAND = re.compile(r"(?m)^\$ archflags (.*)\n((?:[^$`].*\n)+)")


def test_the_generated_tables_are_current():
    updated = runpy.run_path(str(ROOT / "scripts/fact_tables.py"))["updated"]
    assert updated(ARCH_LISTS) == ARCH_LISTS, "run python scripts/fact_tables.py"
    assert updated(ARCH_LISTS.replace("| `wgmma` |", "| `stale` |")) == ARCH_LISTS
    assert "| `wgmma` |" in ARCH_LISTS


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_python_examples(page):
    failed, attempted = doctest.testfile(str(ROOT / "docs" / page), module_relative=False)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize(
    ("command", "shown"),
    [found for page in WITH_EXAMPLES for found in COMMAND.findall(PAGES[page])],
)
def test_the_commands(cli, command, shown):
    _, out, err = cli(*shlex.split(command))
    assert (err + out).endswith(shown)  # a machine with no nvcc adds a notice


def test_every_public_name_is_documented():
    assert all(getattr(archflags, name) for name in archflags.__all__)
    names = {*archflags.__all__, *(path.stem for path in (ROOT / "cmake").glob("archflags_*"))}
    names |= {name for name in backend.__all__ if "build_" not in name}
    for path in [*ROOT.glob("cmake/**/*.cmake"), *ROOT.glob("archflags/**/*.[ph]*")]:
        if path.suffix != ".pyc":
            text = path.read_text(encoding="utf-8")
            names.update(re.findall(r"\bARCHFLAGS_(?!DETAIL_)[A-Z_]*[A-Z]\b", text))
    docs = " ".join(PAGES.values())
    assert [name for name in names if not re.search(rf"\b{name}\b", docs)] == []
