"""A C call leaves the thread's CUDA context as it was, by the driver's own account."""

import contextlib
import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from archflags_nvfp4._abi import matmul as abi
from archflags_nvfp4._format.tensor import operand
from archflags_nvfp4._ops import calls
from tests.nvfp4.products import Random, check
from tests.nvfp4.variants import variants
from tests.tools import run

pytestmark = pytest.mark.gpu


def driver(name, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0, name


def current_context():
    context = ctypes.c_void_p()
    driver("cuCtxGetCurrent", ctypes.byref(context))
    return context.value


@contextlib.contextmanager
def own_context():
    context = ctypes.c_void_p()
    driver("cuCtxCreate_v2", ctypes.byref(context), 0, 0)
    try:
        yield context.value
    finally:
        driver("cuCtxDestroy_v2", context)


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_thread_with_no_context_is_served_and_gains_none():
    """Restoring by ordinal would give it device 0's, and allocate that if it does not exist."""
    random = Random("cuda")
    x, w = random.dense(70, 128), random.nvfp4(24, 128)
    outs = [x.new_full((70, 24), torch.nan) for _ in range(3)]
    call = calls.make_call(x, None)
    _workspace = calls.add_workspace(call, 1 << 20)
    weight = calls.c_tensor(operand(w))
    problems = [abi.CLinearArgs(x.data_ptr(), 70, weight, None, o.data_ptr()) for o in outs]

    def work():
        contexts = [current_context()]
        for problem in problems:
            abi.linear.run(call, problem)
            contexts.append(current_context())
        return contexts

    assert in_a_new_thread(work) == [None] * 4
    for out in outs:
        check(out, x, w)


def test_the_first_call_of_a_process_leaves_no_context_current(library):
    program = (
        "import ctypes, sys\n"
        "loads, context = ctypes.c_int32(), ctypes.c_void_p()\n"
        "ask = ctypes.CDLL(sys.argv[1]).nvfp4_driver_loads\n"
        "print(ask(0, b'quantize', b'portable', ctypes.byref(loads)), loads.value)\n"
        "print(ctypes.CDLL('libcuda.so.1').cuCtxGetCurrent(ctypes.byref(context)), context.value)"
    )
    assert run(sys.executable, "-c", program, library).stdout.split() == ["0", "1", "0", "None"]


def test_a_callers_own_context_stays_current():
    expected = variants("quantize")

    def work():
        with own_context() as context:
            assert variants("quantize") == expected
            assert current_context() == context

    in_a_new_thread(work)
