"""Checks that go wrong, for selftest's child process, which imports them by name."""

import os
import signal
import time
from unittest import mock

from archflags_nvfp4._selftest.isolation import Outcome


def misbehave(row, progress):
    progress("the case")
    if row.variant == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    if row.variant == "hangs":
        time.sleep(600)
    if row.variant == "raises":
        raise RuntimeError("an illegal memory access\nand pages of advice")
    return Outcome("FAILED" if row.variant == "wrong" else "ok", str(os.getpid()))


def fault_in_gemm(device, gpu, row, progress):
    """The real check, but a gemm kernel reads its bias from an address that is not mapped."""
    from archflags_nvfp4._selftest.rows import check_row

    if row.op != "gemm":
        return check_row(device, gpu, row, progress)
    with mock.patch("archflags_nvfp4._ops.matmul_cuda.address", return_value=256):
        return check_row(device, gpu, row, progress)
