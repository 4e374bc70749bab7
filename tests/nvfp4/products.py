"""Operands between NaN guard regions, and the fp64 product that every matmul must match."""

import contextlib
import math
from unittest import mock

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._format import reference
from archflags_nvfp4._format.layout import from_linear
from archflags_nvfp4._format.tensor import operand as as_operand
from tests.nvfp4.duties import on_duty
from tests.nvfp4.variants import backends

GUARD_BYTES = 4096
NAN_SCALE = 0x7F
NAN_FLOAT = 0xFF  # repeated, a NaN in bf16, fp16 and fp32
HALF_TYPES = (torch.bfloat16, torch.float16)
LAYOUTS = ("swizzled", "linear")
DENSE_OPS = ("gemm", "linear")
OPS = (*DENSE_OPS, "grouped_gemm", "grouped_linear")
# N x K. Between them, they reach every tile of Hopper's thin kernel, and none is whole tiles.
FEW_ROW_SHAPES = [
    (33_001, 1168),
    (24_999, 2192),
    (20_990, 4240),
    (250, 9104),
    (2800, 13_200),
    (2490, 13_200),
]
# M, N, K and slices that reach the same tiles with a tenth of the values, since racecheck is slow.
FEW_ROW_CASES = [(m, 17_010, 48, 0) for m in (3, 13)] + [(m, 10, 4112, 1) for m in (3, 13)]
FEW_ROW_CASES += [(3, 17_010, 656, 0), (3, 8510, 2960, 0), (13, 17_010, 144, 0)]
FEW_ROW_CASES += [(3, 1370, 272, 3), (3, 1370, 400, 3), (13, 2760, 272, 3)]
FEW_ROW_CASES += [(m, 40, 2624, 8) for m in (3, 13)]

_empty = torch.empty


def cases(*ops):
    """Values for `parametrize("op, device, variant", ...)`."""
    return [pytest.param(op, *case.values, marks=case.marks) for op in ops for case in backends(op)]


def gpu_cases(*ops):
    return [case for case in cases(*ops) if case.values[1] == "cuda"]


def _between_guards(shape, dtype, device, byte):
    size = math.prod(shape) * dtype.itemsize
    buffer = _empty(size + 2 * GUARD_BYTES, dtype=torch.uint8, device=device).fill_(byte)
    return buffer, buffer[GUARD_BYTES : GUARD_BYTES + size].view(dtype).view(shape)


def guarded(value):
    """A copy of a tensor, or of an NVFP4 tensor, with NaN on both sides of each part."""
    if isinstance(value, nvfp4.QuantizedTensor):
        parts = map(guarded, (value.data, value.scales, value.global_scale))
        return nvfp4.QuantizedTensor(*parts, value.layout, value.columnwise, value.rht)
    byte = NAN_SCALE if value.dtype == torch.uint8 else NAN_FLOAT
    return _between_guards(value.shape, value.dtype, value.device, byte)[1].copy_(value)


@contextlib.contextmanager
def guarded_allocations():
    """Fill the ops' outputs and workspaces with rubbish, and check the bytes around them."""
    buffers = []

    def empty(*shape, dtype, device):
        byte = NAN_FLOAT if dtype == torch.uint8 else 0x7F  # a workspace, or an output
        buffer, tensor = _between_guards(shape, dtype, device, byte)
        buffers.append((buffer, byte))
        return tensor

    with mock.patch("torch.empty", empty):
        yield
    assert buffers, "the op no longer allocates with torch.empty, so nothing was guarded"
    strays = [(b[:GUARD_BYTES] != byte) | (b[-GUARD_BYTES:] != byte) for b, byte in buffers]
    assert not torch.stack(strays).any(), "the op wrote outside its buffers"


def direct(op, *args, **options):
    return getattr(nvfp4, op)(*args, **options)


def plainly(op, *args, variant, **options):
    """`run` without the guards, whose check waits for the GPU."""
    with on_duty(op, variant, *args[:2], **options):
        return direct(op, *args, variant=variant, **options)


def run(op, *args, **options):
    with guarded_allocations():
        return plainly(op, *args, **options)


def from_bytes(data, scales, global_scale=1.0, layout="swizzled"):
    """An NVFP4 tensor from codes and row-major scales."""
    scale = torch.tensor(global_scale, device=data.device)
    return nvfp4.QuantizedTensor(data, from_linear(scales, layout), scale, layout)


class Random:
    """Seeded operands. Neighbouring blocks differ in scale, so a misplaced scale shows."""

    def __init__(self, device, seed=0, guards=True):
        self.device = device
        self.generator = torch.Generator(device).manual_seed(seed)
        self.place = guarded if guards else lambda value: value

    def bytes(self, low, high, *shape):
        options = {"generator": self.generator, "device": self.device, "dtype": torch.uint8}
        return torch.randint(low, high, shape, **options)

    def nvfp4(self, rows, cols, layout="swizzled", global_scale=None):
        if global_scale is None:
            global_scale = 0.1 + rows % 7 / 50
        data, scales = self.bytes(0, 256, rows, cols // 2), self.bytes(0x28, 0x48, rows, cols // 16)
        return self.place(from_bytes(data, scales, global_scale, layout))

    def dense(self, *shape, dtype=torch.bfloat16):
        values = torch.randn(shape, generator=self.generator, device=self.device, dtype=dtype)
        return self.place(values)

    def left(self, op, rows, cols, dtype=torch.bfloat16, layout="swizzled"):
        """The first operand of `op`."""
        if op.endswith("gemm"):
            return self.nvfp4(rows, cols, layout)
        return self.dense(rows, cols, dtype=dtype)


def product(op, a, b, *, variant, bias=None, dtype=torch.bfloat16, call=run, **options):
    """`a @ b.T + bias` through any of the four ops; a grouped op gets one group."""
    if op == "gemm":
        return call(op, a, b, bias, dtype, variant=variant, **options)
    if op == "linear":
        return call(op, a, b, bias, variant=variant, **options)
    if op == "grouped_gemm":
        assert bias is None
        return call(op, [a], [b], dtype, variant=variant)[0]
    sizes = torch.full((1,), a.shape[0], dtype=torch.int32, device=a.device)
    return call(op, a, [b], sizes, None if bias is None else bias[None], variant=variant)


def exact(operand):
    """An operand's values in fp64, as it is stored."""
    if isinstance(operand, torch.Tensor):
        return operand.double()
    values = reference.decode(as_operand(operand))
    return values.double() * operand.global_scale.double()


def has_fp4_cores(tensor):
    return tensor.is_cuda and torch.cuda.get_device_capability(tensor.device) >= (10, 0)


def truncation(k):
    """The share of a sum that Blackwell's FP4 tensor cores may lose, if its terms have one sign.

    They round toward zero after each 64 terms, so the errors add up where others would cancel.
    """
    return math.ceil(k / 64) * 2**-23


class Expected:
    """The fp64 product, and how far from it a result may lie."""

    def __init__(self, a, b, bias=None):
        on_fp4_cores = isinstance(a, nvfp4.QuantizedTensor) and has_fp4_cores(a.data)
        self.drift = truncation(b.cols) if on_fp4_cores else 0
        a, b = exact(a), exact(b)
        self.values, self.magnitudes = a @ b.T, a.abs() @ b.abs().T
        if bias is not None:
            self.values += bias
            self.magnitudes += bias.abs()

    def check(self, out, note=""):
        """Allow half a unit in the output's last place, and what fp32 sums may lose."""
        assert out.shape == self.values.shape and out.is_contiguous()
        info = torch.finfo(out.dtype)
        share = info.eps / 2 + self.drift
        limit = share * self.values.abs().clamp(min=info.tiny) + 2**-19 * self.magnitudes
        right = torch.where(self.values.isnan(), out.isnan(), (out - self.values).abs() <= limit)
        if not right.all():
            first = tuple((~right).nonzero()[0].tolist())
            pytest.fail(
                f"{int((~right).sum())} of {right.numel()} outputs differ from the fp64 product "
                f"{note}; at {first} it is {out[first].item()}, not {self.values[first].item()}"
            )


def check(out, a, b, bias=None, note=""):
    Expected(a, b, bias).check(out, note)
