"""A library that was built for another GPU gives our own error, and leaves CUDA in working order.

ARCHFLAGS_NVFP4_FOREIGN_LIBRARY names such a library, to save building one.
"""

import json
import os
import sys

import pytest
import torch

from tests.csrc.building import build
from tests.tools import ROOT, need_tool, run

pytestmark = pytest.mark.gpu

CALL_EVERY_OP = """
import json, torch, archflags_nvfp4 as nvfp4
x = torch.ones(32, 64, dtype=torch.bfloat16, device="cuda")
q = nvfp4.quantize(x.cpu()).to("cuda")
calls = {
    "quantize": (x,), "quantize_both": (x,), "split_quantize": (x, [32]), "dequantize": (q,),
    "gemm": (q, q), "linear": (x, q), "grouped_gemm": ([q], [q]), "grouped_linear": (x, [q], [32]),
}
errors = dict.fromkeys(calls, "")
for op, arguments in calls.items():
    try:
        getattr(nvfp4, op)(*arguments)
    except nvfp4.NoVariantError as error:
        errors[op] = str(error)
assert x.float().sum().item() == 2048
print(json.dumps(errors))
"""


@pytest.fixture(scope="module")
def gpu():
    return "{}.{}".format(*torch.cuda.get_device_capability())


@pytest.fixture(scope="module")
def python(gpu, tmp_path_factory):
    library = os.environ.get("ARCHFLAGS_NVFP4_FOREIGN_LIBRARY")
    if not library:
        other = "9.0a" if gpu.startswith("12.") else "12.0f"
        library, _ = build(tmp_path_factory.mktemp("foreign"), need_tool("nvcc"), other)
    variables = {"ARCHFLAGS_NVFP4_LIBRARY": library, "PYTHONPATH": ROOT / "nvfp4"}
    return lambda *arguments, **options: run(sys.executable, *arguments, env=variables, **options)


def test_every_op_names_the_gpu_and_the_fix(python, gpu):
    errors = json.loads(python("-c", CALL_EVERY_OP).stdout.splitlines()[-1])
    print(errors["gemm"])
    for op, message in errors.items():
        assert gpu in message and "portable" in message and "--no-cache-dir" in message, op
        assert "cudaError" not in message and "no kernel image" not in message, op


def test_selftest_does_not_pass_by_running_nothing(python, gpu):
    result = python("-m", "archflags_nvfp4", "selftest", check=False)
    print(result.stdout)
    assert result.returncode == 1
    assert "0 passed, 0 failed" in result.stdout and f"loads on {gpu}" in result.stdout
