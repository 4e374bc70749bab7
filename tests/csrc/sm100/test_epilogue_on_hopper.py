"""Run the sm100 epilogue's visitor tree on Hopper, behind a bf16 mainloop.

ARCHFLAGS_NVFP4_EPILOGUE_LIBRARY names the result of `build`, to save its minute of compiling.
"""

import ctypes
import os
from pathlib import Path

import pytest
import torch

from tests.csrc.sm100.host import DTYPES, cutlass_root
from tests.tools import ROOT, need_tool, run

pytestmark = pytest.mark.gpu


def build(folder):
    folders = ROOT / "csrc", ROOT / "csrc/include", cutlass_root() / "include"
    run(
        *(need_tool("nvcc"), "-std=c++17", "-DNDEBUG", "--expt-relaxed-constexpr"),
        *("-gencode=arch=compute_90a,code=sm_90a", "-shared", "-Xcompiler=-fPIC"),
        *(f"-I{include}" for include in folders),
        *(Path(__file__).with_name("hopper_epilogue.cu"), "-o", folder / "epilogue.so"),
    )
    return folder / "epilogue.so"


@pytest.fixture(scope="module")
def multiply(tmp_path_factory):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("its mainloop needs Hopper")
    library = os.environ.get("ARCHFLAGS_NVFP4_EPILOGUE_LIBRARY")
    function = ctypes.CDLL(library or str(build(tmp_path_factory.mktemp("epilogue")))).multiply
    function.argtypes = [ctypes.c_void_p] * 6 + [ctypes.c_int] * 4
    function.restype = ctypes.c_bool
    return function


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("shape", [(1, 8, 32), (130, 264, 96), (2600, 3080, 64)], ids=str)
def test_outputs_are_exact(multiply, shape, with_bias, dtype):
    """Small integers and short scales leave the output's rounding as the only one."""
    m, n, k = shape
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-6, 7, (rows, k), generator=generator).bfloat16() for rows in (m, n))
    bias = (torch.randint(-999, 999, (n,), generator=generator) / 16).to(dtype)
    expected = a.float() @ b.float().T * (3584 * 5 / 4096) + (bias.float() if with_bias else 0)

    out = torch.full((m + 1, n), torch.nan, dtype=dtype)
    tensors = [t.cuda() for t in (a, b, torch.tensor(3584.0), torch.tensor(5 / 4096), out, bias)]
    *pointers, bias_pointer = (tensor.data_ptr() for tensor in tensors)
    assert multiply(*pointers, bias_pointer if with_bias else None, *shape, DTYPES.index(dtype))
    out = tensors[4].cpu()
    assert torch.equal(out[:m], expected.to(dtype)) and out[m].isnan().all()
