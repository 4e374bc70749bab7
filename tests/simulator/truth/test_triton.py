"""Kernels from another compiler give the right product in the simulator.

Our kernels and the simulator could share a wrong idea of a descriptor or of a scale's place.
Triton's were made with no knowledge of either.
"""

import json
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.nvfp4.products import from_bytes
from tests.simulator.runtime import Waiver
from tests.simulator.truth import fp4_sums
from tests.simulator.truth.machines import Simulated
from tests.tools import run

pytestmark = pytest.mark.slow  # the download is 290 MB
VERSION = "3.9.0"
NAMES = (
    "sm100, through registers",
    "sm100, one SM",
    "sm100, one SM, wide",
    "sm100, two SMs",
    "sm120",
)
WAIVERS = Waiver.TCGEN05_FENCES | Waiver.REMOTE_ARRIVAL_SCOPE  # Triton breaks these as CUTLASS does


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    run(sys.executable, "-m", "pip", "install", "--no-compile", "-t", folder, f"triton=={VERSION}")
    script = Path(__file__).with_name("triton_kernels.py")
    run(
        sys.executable,
        script,
        folder / "kernels.json",
        env={"PYTHONPATH": folder, "TRITON_CACHE_DIR": folder / "cache"},
    )
    return json.loads((folder / "kernels.json").read_text())


def described(machine, array, layout):
    """Triton passes a tensor map, and after it the shape and the strides."""
    inner_first = array.shape[::-1], array.strides[-2::-1], layout["block_size"][::-1]
    map = machine.tensor_map(machine.buffer(array), 1, *inner_first, layout["swizzle"])
    sizes = [struct.pack("i", size) for size in array.shape]
    return [map, *sizes, *(struct.pack("q", stride) for stride in array.strides)]


def operands(machine, kernel, a, b):
    if not kernel["maps"]:
        return [machine.buffer(part.numpy()) for part in (a.data, b.data, a.scales, b.scales)]
    tiles = [from_bytes(*q).scales.view(len(q.data) // 128, -1, 2, 256) for q in (a, b)]
    parts = zip([a.data, b.data, *tiles], kernel["maps"], strict=True)
    return [each for part, layout in parts for each in described(machine, part.numpy(), layout)]


@pytest.mark.parametrize("name", NAMES)
def test_the_product_has_mmasims_bits(simulator, kernels, name):
    kernel = kernels[name]
    gpu, (m, n, k) = f"{kernel['capability'] // 10}.0", kernel["shape"]
    a, b = fp4_sums.operand(m, k, 1, (0x10, 0x60)), fp4_sums.operand(n, k, 2, (0x10, 0x60))
    expected = fp4_sums.sums(gpu, a, b)
    for seed in range(3):
        simulator.reset(gpu, seed=seed, waivers=WAIVERS)
        machine = Simulated(simulator)
        out = machine.buffer(np.full((m, n), np.nan, np.float32))
        no_scratch = [bytes(8)] * 2
        arguments = [*operands(machine, kernel, a, b), out, *no_scratch]
        blocks, threads, shared = kernel["blocks"], kernel["threads"], kernel["shared"]
        machine.launch(kernel["ptx"], kernel["name"], arguments, blocks, threads, blocks, shared)
        assert torch.equal(torch.tensor(out.read()), expected)
