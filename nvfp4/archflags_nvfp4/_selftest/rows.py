"""The check of one row: the table against the driver, then the variant against the reference."""

from __future__ import annotations

import ctypes
import os

import torch

from .._abi import base
from .._abi.library import NoVariantError
from .._abi.table import table
from .cases import CASES, Subject, WrongResultError, describe
from .isolation import FAILED, NOT_FOR_THIS_GPU, PASSED, Outcome, Progress, Row


def driver_loads(device: int, row: Row) -> bool:
    answer = ctypes.c_int32()
    base.driver_loads(device, row.op.encode(), row.variant.encode(), ctypes.byref(answer))
    return bool(answer.value)


def check_row(device: int, gpu: str, row: Row, progress: Progress) -> Outcome:
    """Confirm the row against the driver, and run it if it loads."""
    # With its rivals off, the library's own selection says whether the row loads. This also sets
    # aside the user's setting, so that a variant that was switched off can be tried again.
    rows = (Row(other["op"], other["variant"]) for other in table()["kernels"])
    rivals = (str(other) for other in rows if other.op == row.op and other != row)
    os.environ["ARCHFLAGS_DISABLE"] = ",".join(rivals)
    promised = table(gpu)["selected"][row.op] == row.variant

    progress("asking the driver")
    if promised != driver_loads(device, row):
        claim = "loads, but the driver has no image" if promised else "does not load, but it does"
        return Outcome(FAILED, f"the table says that it {claim}")
    if not promised:
        return Outcome(NOT_FOR_THIS_GPU, "does not load here; the driver agrees")
    return run_cases(row.op, Subject(row.variant, torch.device("cuda", device)), progress)


def run_cases(op: str, subject: Subject, progress: Progress) -> Outcome:
    if op not in CASES:
        return Outcome(FAILED, f"selftest has no check for the op {op}")
    passed, refusal = 0, ""
    for case in CASES[op]:
        progress(describe(case))
        try:
            case(subject)
        except NoVariantError as error:
            refusal = " ".join(str(error).split())
        except WrongResultError as error:
            return Outcome(FAILED, f"{describe(case)}: {error}")
        else:
            passed += 1
    if passed == 0:
        return Outcome(FAILED, f"it refused every case: {refusal}")
    refused = len(CASES[op]) - passed
    return Outcome(
        PASSED, f"{passed} cases" + (f", {refused} left to other rows" if refused else "")
    )
