"""The library under test: the installed one, or the one that ARCHFLAGS_NVFP4_LIBRARY names."""

import copy

import pytest

from archflags_nvfp4._abi.table import SHORTCUTS
from archflags_nvfp4._selftest.cases import CASES
from tests.csrc import inspection


@pytest.fixture(scope="module")
def library(library):
    return inspection.Library(library)


@pytest.mark.parametrize("check", inspection.CHECKS, ids=lambda check: check.__name__)
def test_library(library, check):
    check(library)


def test_a_row_with_another_image_fails_the_check(library):
    changed = copy.copy(library)
    name, images = next(iter(library.rows.items()))
    changed.rows = {**library.rows, name: [images[0] + "f", *images[1:]]}
    with pytest.raises(AssertionError):
        inspection.check_images_are_the_tables(changed)


@pytest.mark.parametrize("row", inspection.INSTRUCTIONS)
def test_a_trap_in_place_of_the_instruction_fails_the_check(library, row):
    functions = [function for function in library.code if library.row_of(function) == row]
    if not functions:
        pytest.skip(f"this build has no machine code for {row}")
    changed, instruction = copy.copy(library), inspection.INSTRUCTIONS[row]
    changed.code = [
        f._replace(text=f.text.replace(instruction, "BPT.TRAP")) if f in functions else f
        for f in library.code
    ]
    with pytest.raises(AssertionError, match=f"^{row} is a stub"):
        inspection.check_instructions(changed)


def test_a_stack_frame_fails_the_check(library):
    if not any(row.endswith(inspection.BLACKWELL) for row in library.rows):
        pytest.skip("this build has no Blackwell variant")
    changed = copy.copy(library)
    changed.resources = [
        f._replace(text=f.text.replace("STACK:0", "STACK:8")) for f in library.resources
    ]
    with pytest.raises(AssertionError, match="STACK:8"):
        inspection.check_no_spills(changed)


def test_selftest_has_cases_for_every_op(library):
    assert {row.partition(":")[0] for row in library.rows} <= set(CASES)


def test_a_gpu_that_runs_linear_is_served_for_every_op(library):
    """Only a shortcut to another op exists for one GPU alone."""
    tables = [library.table("--gpu", gpu) for gpu in ("8.0", "8.9", "9.0", "10.0", "12.0", "12.1")]
    served = [table["selected"] for table in tables if table["selected"]["linear"]]
    assert served and all(each[SHORTCUTS.get(op, op)] for each in served for op in each)
