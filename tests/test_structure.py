"""What docs/architecture.md says of the library's layers, and that the manual is whole."""

import re

import pytest

import archflags
import archflags_nvfp4
from tests.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHARED = {"archflags_nvfp4", "common"}
QUANTIZERS = {"fp4_cvt", "portable", "simple", "sm100", "sm12x"}


def test_no_variant_includes_another_or_the_api():
    for path in (ROOT / "csrc").glob("*/**/*.[ch]*"):
        folder = path.relative_to(ROOT / "csrc").parts[0]
        allowed = {folder, *SHARED, *(["quantize"] if folder in QUANTIZERS else [])}
        assert set(re.findall(r'#include "(\w+)/', path.read_text())) <= allowed, path


def test_every_public_name_is_documented():
    manual = "\n".join(page.read_text() for page in PAGES)
    headers = "".join(path.read_text() for path in (ROOT / "csrc/include").rglob("*.h"))
    functions = re.findall(r"^NVFP4_API .*?(\w+)\(", headers, re.M)
    assert "nvfp4_table" in functions
    names = [*archflags.__all__, *archflags_nvfp4.__all__, *functions]
    assert [name for name in names if not re.search(rf"\b{name}\b", manual)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
