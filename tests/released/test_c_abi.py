"""A C program that was written, or already compiled, for the release still links and agrees."""

import ctypes
import json
import re
from pathlib import Path

import pytest

from tests.released.c_abi import evaluate

RECORD = json.loads((Path(__file__).parent / "data/c_abi.json").read_text())


@pytest.mark.parametrize("header", RECORD)
def test_prototypes_constants_and_layouts(header):
    assert evaluate(list(RECORD[header]), header) == RECORD[header]


def test_the_library_exports_every_function(library):
    expressions = [each for header in RECORD.values() for each in header]
    names = re.findall(r"IS\((nvfp4_\w+),", " ".join(expressions))
    loaded = ctypes.CDLL(library)
    assert "nvfp4_gemm" in names
    assert [name for name in names if not hasattr(loaded, name)] == []
