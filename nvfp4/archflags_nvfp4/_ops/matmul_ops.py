"""The matmul ops as torch knows them. Call one with its problem's `flat()` arguments."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._format import matmul_reference as reference
from . import matmul_cuda, pack
from .matmul_problems import Gemm, GroupedGemm, GroupedLinear, Linear, LinearFp8, Problem
from .registry import Kernel, define, require_reference


def _gemm_cpu(p: Gemm, out: Tensor) -> None:
    out.copy_(reference.gemm(p.a, p.b, p.bias, p.dtype))


def _linear_cpu(p: Linear, out: Tensor) -> None:
    out.copy_(reference.linear(p.x, pack.plain(p.w, p.rows, p.cols), p.bias))


def _grouped_gemm_cpu(p: GroupedGemm, outs: list[Tensor]) -> None:
    for out, a, b in zip(outs, p.a, p.b, strict=True):
        out.copy_(reference.gemm(a, b, None, p.dtype))


def _grouped_linear_cpu(p: GroupedLinear, out: Tensor) -> None:
    out.copy_(reference.grouped_linear(p.x, p.w, p.group_sizes, p.bias))


def define_matmul(
    kind: type[Problem],
    *,
    on_cpu: Kernel,
    on_gpu: Kernel,
    gradient: tuple[Kernel, Kernel] | None = None,
) -> Kernel:
    def solve(problem: Problem, fill: Kernel) -> Any:
        out = problem.new_output()
        problem.check_operands()
        fill(problem, out)
        return out

    def cpu(*flat: Any) -> Any:
        problem = kind.from_flat(*flat)
        require_reference(problem.variant)
        return solve(problem, on_cpu)

    return define(
        kind.SCHEMA,
        cpu=cpu,
        cuda=lambda *flat: solve(kind.from_flat(*flat), on_gpu),
        fake=lambda *flat: kind.from_flat(*flat).new_output(),
        gradient=gradient,
    )


gemm = define_matmul(Gemm, on_cpu=_gemm_cpu, on_gpu=matmul_cuda.gemm)
linear = define_matmul(Linear, on_cpu=_linear_cpu, on_gpu=matmul_cuda.linear)
linear_fp8 = define_matmul(LinearFp8, on_cpu=_linear_cpu, on_gpu=matmul_cuda.linear)
grouped_gemm = define_matmul(GroupedGemm, on_cpu=_grouped_gemm_cpu, on_gpu=matmul_cuda.grouped_gemm)
grouped_linear = define_matmul(
    GroupedLinear, on_cpu=_grouped_linear_cpu, on_gpu=matmul_cuda.grouped_linear
)
