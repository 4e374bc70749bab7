"""What `selftest` runs for each op.

Inputs and expected values are made on the CPU, so a case depends on no kernel but its own. The
shapes run from one row to thousands, to reach small and large tiles, and are ragged in M, N and K.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._format.constants import BLOCK
from .._format.layout import from_linear
from .._format.reference import decode
from .._format.tensor import QuantizedTensor, operand
from .._ops import matmul, matmul_ops, matmul_problems, pack, quantize
from . import experts

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32

Case = partial[None]  # call it with a Subject

# Of the sum of the products' magnitudes. Tensor cores may truncate each step of an fp32 sum.
_SUM_ERROR = 2.0**-17


class WrongResultError(Exception):
    """A kernel's output differs from the reference."""


class Subject:
    """The variant under test, and a source of inputs for it."""

    def __init__(self, variant: str | None, device: torch.device) -> None:
        self.variant, self.device = variant, device
        # Variants get different inputs, so that another's leftover output can never pass.
        self.random = torch.Generator().manual_seed(zlib.crc32(str(variant).encode()))

    def run(self, op: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return op(*map(self._move, arguments), **options, variant=self.variant)

    def _move(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._move(item) for item in value]
        return value.to(self.device) if isinstance(value, (Tensor, QuantizedTensor)) else value

    def normal(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.random).to(dtype)

    def awkward(self, dtype: torch.dtype, rows: int, cols: int) -> Tensor:
        """Rows of very different size, a zero block, and values that are not finite."""
        sizes = 2.0 ** torch.randint(-10, 8, (rows, 1), generator=self.random)
        x = self.normal(FP32, rows, cols) * sizes
        x[0, :BLOCK], x[1, -1], x[2, 0] = 0, torch.nan, -torch.inf
        return x.to(dtype)

    def nvfp4(self, rows: int, cols: int, layout: str = "swizzled") -> QuantizedTensor:
        """Neighbouring blocks differ in scale, so that a scale from the wrong place shows."""
        draw = partial(torch.randint, generator=self.random, dtype=torch.uint8)
        data, scales = draw(0, 256, (rows, cols // 2)), draw(0x28, 0x48, (rows, cols // BLOCK))
        global_scale = 0.05 + torch.rand((), generator=self.random) / 4
        return QuantizedTensor(data, from_linear(scales, layout), global_scale, layout)


def _report(what: str, right: Tensor, actual: Tensor, expected: Tensor) -> None:
    if not right.all():
        first = tuple((~right).nonzero()[0].tolist())
        raise WrongResultError(
            f"{int((~right).sum())} of {right.numel()} {what} are wrong; at {first} is "
            f"{actual[first].item():.8g}, not {expected[first].item():.8g}"
        )


def _expect_equal(what: str, actual: Tensor, expected: Tensor) -> None:
    actual = actual.cpu()
    _report(what, (actual == expected) | (actual.isnan() & expected.isnan()), actual, expected)


def _expect_bytes(actual: Sequence[QuantizedTensor], expected: Sequence[QuantizedTensor]) -> None:
    for ours, reference in zip(actual, expected, strict=True):
        _expect_equal("global scales", ours.global_scale, reference.global_scale)
        _expect_equal("scales", ours.scales, reference.scales)
        _expect_equal("data bytes", ours.data, reference.data)


def _exact(q: Tensor | QuantizedTensor) -> Tensor:
    if isinstance(q, Tensor):
        return q.double()
    return decode(operand(q)).double() * q.global_scale.double()


def _expect_product(
    out: Tensor, a: Tensor | QuantizedTensor, b: QuantizedTensor, bias: Tensor | None = None
) -> None:
    out, left, right = out.cpu(), _exact(a), _exact(b)
    expected = left @ right.T + (0 if bias is None else bias.double())
    info = torch.finfo(out.dtype)
    limit = (info.eps / 2 + _SUM_ERROR) * expected.abs().clamp(min=info.tiny)
    limit += _SUM_ERROR * (left.abs().float() @ right.abs().float().T)
    _report("outputs", (out - expected).abs() <= limit, out, expected)


def _quantizes(s: Subject, shape: tuple[int, int], dtype: torch.dtype, **options: Any) -> None:
    x = s.awkward(dtype, *shape)
    _expect_bytes([s.run(quantize.quantize, x, **options)], [quantize.quantize(x, **options)])


def _quantizes_both(s: Subject, shape: tuple[int, int], rht: bool) -> None:
    x = s.awkward(BF16, *shape)
    _expect_bytes(s.run(quantize.quantize_both, x, rht), quantize.quantize_both(x, rht))


def _quantizes_splits(s: Subject, splits: list[int], dtype: torch.dtype, rht: bool) -> None:
    x = s.awkward(dtype, sum(splits), 464)
    actual = s.run(quantize.split_quantize, x, splits, rht)
    for ours, reference in zip(actual, quantize.split_quantize(x, splits, rht), strict=True):
        _expect_bytes(ours, reference)


def _dequantizes(s: Subject, dtype: torch.dtype, **options: Any) -> None:
    q = quantize.quantize(s.awkward(FP32, 144, 464), **options)
    _expect_equal("values", s.run(quantize.dequantize, q, dtype), quantize.dequantize(q, dtype))


def _multiplies_packed(s: Subject, x: Tensor, w: QuantizedTensor) -> None:
    weight = pack.pack(operand(w.to(s.device)))
    data, scales, global_scale, layout = pack.plain(weight, w.rows, w.cols)
    assert scales is not None
    _expect_bytes([QuantizedTensor(data, scales, global_scale, layout)], [w.with_layout("linear")])
    problem = matmul_problems.Linear(x.to(s.device), weight, w.rows, w.cols, variant=s.variant)
    _expect_product(matmul_ops.linear(*problem.flat()), x, w)


def _multiplies(
    s: Subject,
    op: str,
    mnk: tuple[int, int, int],
    dtype: torch.dtype,
    bias: bool = False,
    layout: str = "swizzled",
    splits: int | None = None,
) -> None:
    m, n, k = mnk
    w, added = s.nvfp4(n, k, layout), s.normal(dtype, n) * 8 if bias else None
    if op == "gemm":
        a = s.nvfp4(m, k, layout)
        _expect_product(s.run(matmul.gemm, a, w, added, dtype, splits=splits), a, w, added)
    else:
        x = s.normal(dtype, m, k)
        _expect_product(s.run(matmul.linear, x, w, added, splits=splits), x, w, added)
        if pack.can_pack(s.device, s.variant):
            _multiplies_packed(s, x, w)


def _linear_fp8(x: Tensor, w: QuantizedTensor, bias: Tensor, variant: str | None) -> Tensor:
    weight = pack.pack(operand(w)) if x.is_cuda else operand(w)
    problem = matmul_problems.LinearFp8(x, weight, w.rows, w.cols, bias, variant)
    out: Tensor = matmul_ops.linear_fp8(*problem.flat())
    return out


def _multiplies_in_fp8(s: Subject, mnk: tuple[int, int, int], dtype: torch.dtype) -> None:
    """On operands that FP8 holds exactly. Its tensor cores keep about 14 bits of a running sum."""
    m, n, k = mnk
    x = (s.normal(FP32, m, k) * 100).clamp(-448, 448).to(torch.float8_e4m3fn).float()
    x[:, 0] = 448
    x = (x * 2.0 ** torch.randint(-10, -5, (m, 1), generator=s.random)).to(dtype)
    w, bias = s.nvfp4(n, k), s.normal(dtype, n)
    w.scales &= 0x78  # powers of two
    out, left, right = s.run(_linear_fp8, x, w, bias).cpu(), _exact(x), _exact(w)
    expected, typical = left @ right.T + bias, (left.square() @ right.square().T).sqrt()
    _report("outputs", (out - expected).abs() <= typical / 16 + expected.abs() / 64, out, expected)


def _multiplies_groups(s: Subject, shapes: list[tuple[int, int, int]], dtype: torch.dtype) -> None:
    a, b = [s.nvfp4(m, k) for m, _, k in shapes], [s.nvfp4(n, k) for _, n, k in shapes]
    for out, left, right in zip(s.run(matmul.grouped_gemm, a, b, dtype), a, b, strict=True):
        _expect_product(out, left, right)


def _routes_rows(s: Subject, sizes: list[int], n: int, k: int, dtype: torch.dtype) -> None:
    x, bias = s.normal(dtype, sum(sizes), k), s.normal(dtype, len(sizes), n)
    w = [s.nvfp4(n, k) for _ in sizes]
    out = s.run(matmul.grouped_linear, x, w, torch.tensor(sizes, dtype=torch.int32), bias)
    for group in zip(out.split(sizes), torch.split(x, sizes), w, bias, strict=True):
        _expect_product(*group)


def _mixes_experts(s: Subject, shape: tuple[int, int, int, int, int], **options: Any) -> None:
    """`shape` is experts, hidden, inner, tokens and top."""
    p = experts.random_problem(s.random, *shape, **options)
    p.ids[0, 0] = -1
    out, (expected, limit) = s.run(experts.run, *p.flat()).cpu(), experts.expected(p)
    _report("outputs", (out - expected).abs() <= limit, out, expected)


def _experts_cases() -> Iterator[Case]:
    for stored in None, "scales", "divisors":
        case = partial(partial, _mixes_experts, quantize_input=stored is not None, stored=stored)
        yield case(shape=(8, 128, 1088, 1, 4), dtype=BF16)
        yield case(shape=(40, 272, 80, 9, 3), dtype=FP16, activation="gelu")
        yield case(shape=(5, 704, 192, 70, 2), dtype=BF16, activation="relu2", gated=False)
        yield case(shape=(3, 192, 320, 500, 2), dtype=FP16, activation="gelu_tanh")
    yield partial(_mixes_experts, shape=(300, 64, 64, 700, 4), quantize_input=True)


def _matmul_cases(op: str) -> Iterator[Case]:
    case = partial(partial, _multiplies, op=op)
    yield case(mnk=(1, 8, 32), dtype=BF16)
    yield case(mnk=(5, 12, 48), dtype=FP16, bias=True)
    yield case(mnk=(16, 1032, 2560), dtype=BF16, bias=True)
    yield case(mnk=(32, 128, 64), dtype=FP16)
    yield case(mnk=(7, 130, 1040), dtype=BF16, splits=3)
    yield case(mnk=(60, 130, 464), dtype=BF16, layout="linear")
    yield case(mnk=(130, 264, 1056), dtype=FP16, bias=True)
    yield case(mnk=(9, 40_008, 96), dtype=BF16, bias=True)  # several small tiles for each SM
    yield case(mnk=(2600, 3080, 288), dtype=BF16, bias=True)  # and several large ones
    yield case(mnk=(300, 12_296, 1568), dtype=FP16)
    if op == "gemm":  # for sm12x: its TMA kernel, whole and sliced, and its other square tile
        yield case(mnk=(1000, 2040, 832), dtype=FP16, bias=True)
        yield case(mnk=(1000, 2040, 832), dtype=BF16, splits=3)
        yield case(mnk=(2298, 632, 288), dtype=BF16)


CASES: dict[str, list[Case]] = {
    "quantize": [
        partial(_quantizes, shape=(130, 464), dtype=BF16),
        partial(_quantizes, shape=(1030, 1024), dtype=BF16, amax=300.0),
        partial(_quantizes, shape=(3, 16), dtype=FP16, layout="linear"),
        partial(_quantizes, shape=(144, 1040), dtype=FP32, block=(16, 16)),
        partial(_quantizes, shape=(144, 130), dtype=FP16, columnwise=True),
        partial(_quantizes, shape=(130, 464), dtype=BF16, rht=True),
        partial(_quantizes, shape=(130, 464), dtype=BF16, seed=7),
        partial(_quantizes, shape=(130, 464), dtype=BF16, search=True),
        partial(_quantizes_both, shape=(272, 464), rht=False),
        partial(_quantizes_both, shape=(256, 512), rht=True),
    ],
    "split_quantize": [
        partial(_quantizes_splits, splits=[0, 128, 0], dtype=BF16, rht=False),
        partial(_quantizes_splits, splits=[16, 272, 48], dtype=BF16, rht=True),
        partial(_quantizes_splits, splits=[144, 32], dtype=FP32, rht=False),
    ],
    "dequantize": [
        partial(_dequantizes, dtype=BF16),
        partial(_dequantizes, dtype=FP16, layout="linear"),
        partial(_dequantizes, dtype=FP32, columnwise=True, rht=True),
    ],
    "gemm": list(_matmul_cases("gemm")),
    "linear": list(_matmul_cases("linear")),
    "linear_fp8": [
        partial(_multiplies_in_fp8, mnk=(5, 130, 48), dtype=FP16),
        partial(_multiplies_in_fp8, mnk=(300, 136, 4112), dtype=BF16),
        partial(_multiplies_in_fp8, mnk=(1100, 3592, 144), dtype=BF16),  # several tiles for an SM
    ],
    "grouped_gemm": [
        partial(_multiplies_groups, shapes=[(0, 64, 64), (128, 64, 64), (0, 64, 64)], dtype=BF16),
        partial(_multiplies_groups, shapes=[(3, 12, 48), (130, 130, 464)], dtype=FP16),
        partial(_multiplies_groups, shapes=[(9, 264, 1056), (8, 8, 0), (700, 8, 96)], dtype=FP16),
        partial(_multiplies_groups, shapes=[(g % 7, 264, 96) for g in range(200)], dtype=BF16),
        partial(_multiplies_groups, shapes=[(1100, 2056, 288), (900, 2056, 32)], dtype=BF16),
        partial(_multiplies_groups, shapes=[(m, 264, 464) for m in (600, 0, 37)], dtype=FP16),
    ],
    "grouped_linear": [
        partial(_routes_rows, sizes=[0, 128, 0], n=128, k=64, dtype=BF16),
        partial(_routes_rows, sizes=[1, 0, 5, 2], n=130, k=1040, dtype=FP16),
        partial(_routes_rows, sizes=[300, 17, 700], n=264, k=464, dtype=BF16),
    ],
    "experts": list(_experts_cases()),
}


def describe(case: Case) -> str:
    """The case's settings on one short line."""
    words = []
    for name, value in case.keywords.items():
        if name == "op":  # the row names it
            continue
        many = isinstance(value, list) and len(value) > 4
        words.append(f"{len(value)} {name}" if many else f"{name}={value}".replace("torch.", ""))
    return " ".join(words)
