"""Operands for the FP4 tensor cores, and their sums according to mmasim.

mmasim is a model of each GPU's rounding that its authors fitted to the hardware, bit for bit.
"""

from typing import NamedTuple

import pytest
import torch

INSTRUCTIONS = {
    "10.0": (
        "TCGen05MMABlockScale",
        "Blackwell",
        "m128n8k64.kind::mxf4nvf4.block16.f32.e2m1.e2m1.ue4m3",
    ),
    "12.0": (
        "MMABlockScale",
        "RTX Blackwell",
        "m16n8k64.kind::mxf4nvf4.block16.f32.e2m1.e2m1.f32.ue4m3",
    ),
}


class Operand(NamedTuple):
    data: torch.Tensor
    scales: torch.Tensor  # row-major


def operand(rows, cols, seed, scales=(0, 127), code_bits=0xFF):
    """`scales` bounds their bits, and `code_bits` masks each pair of codes."""
    options = {"generator": torch.Generator().manual_seed(seed), "dtype": torch.uint8}
    data = torch.randint(256, (rows, cols // 2), **options) & code_bits
    return Operand(data, torch.randint(*scales, (rows, cols // 16), **options))


def sums(gpu, a, b, start=None):
    """`start + a @ b.T` in fp32, one instruction after another along K."""
    kind, *arguments = INSTRUCTIONS[gpu]
    model = getattr(pytest.importorskip("mmasim.nv_ptx"), kind)(*arguments)
    start = torch.zeros(len(a.data), len(b.data)) if start is None else start
    scales = a.scales.view(torch.float8_e4m3fn), b.scales.view(torch.float8_e4m3fn).T
    return model(a.data, b.data.T, start, *scales)
