"""The matmul ops for CUDA tensors: from a problem to the structs of matmul.h.

The structs hold bare addresses, so every aligned copy stays in a variable until the launch. They
leave `rht` unset: the transform cancels in a product, and the public functions see that it pairs.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._abi import matmul as abi
from .._abi.base import CTensor
from .._format.tensor import Operand
from .calls import DTYPES, add_workspace, address, aligned, aligned_operand, c_tensor, make_call
from .matmul_problems import Gemm, GroupedGemm, GroupedLinear, Linear, LinearFp8

# What to do with the finished structs: launch them, or ask who would take them.
Use = Callable[[abi.Op, ctypes.Structure, Tensor, str | None], None]


def launch(op: abi.Op, args: ctypes.Structure, like: Tensor, variant: str | None) -> None:
    call, size = make_call(like, variant), ctypes.c_size_t()
    op.workspace(call, args, size)
    _workspace = add_workspace(call, size.value) if size.value else None
    op.run(call, args)


def _aligned_bias(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else aligned(bias)


def _c_tensors(operands: Sequence[Operand]) -> ctypes.Array[CTensor]:
    return (CTensor * len(operands))(*map(c_tensor, operands))


def gemm(p: Gemm, out: Tensor, use: Use = launch) -> None:
    a, b, bias = aligned_operand(p.a), aligned_operand(p.b), _aligned_bias(p.bias)
    args = abi.CGemmArgs(
        a=c_tensor(a),
        b=c_tensor(b),
        bias=address(bias),
        out=out.data_ptr(),
        dtype=DTYPES[p.dtype],
        splits=p.splits,
    )
    use(abi.gemm, args, out, p.variant)


def linear(p: Linear, out: Tensor, use: Use = launch) -> None:
    x, w, bias = aligned(p.x), aligned_operand(p.w), _aligned_bias(p.bias)
    args = abi.CLinearArgs(
        x=x.data_ptr(),
        m=out.numel() // p.rows if p.rows else 0,
        w=c_tensor(w, shape=(p.rows, p.cols)),
        bias=address(bias),
        out=out.data_ptr(),
        dtype=DTYPES[out.dtype],
        splits=p.splits,
    )
    use(abi.linear_fp8 if isinstance(p, LinearFp8) else abi.linear, args, out, p.variant)


def grouped_gemm(p: GroupedGemm, outs: Sequence[Tensor], use: Use = launch) -> None:
    a, b = list(map(aligned_operand, p.a)), list(map(aligned_operand, p.b))
    args = abi.CGroupedGemmArgs(
        a=_c_tensors(a),
        b=_c_tensors(b),
        out=(ctypes.c_void_p * len(outs))(*map(address, outs)),
        groups=len(outs),
        dtype=DTYPES[p.dtype],
    )
    use(abi.grouped_gemm, args, outs[0], p.variant)


def grouped_linear(p: GroupedLinear, out: Tensor, use: Use = launch) -> None:
    x, w, bias = aligned(p.x), list(map(aligned_operand, p.w)), _aligned_bias(p.bias)
    sizes = p.group_sizes
    if sizes.dtype != torch.int32:  # clamped first, so that no size wraps around
        sizes = sizes.clamp(0, torch.iinfo(torch.int32).max).int()
    sizes = sizes.contiguous()
    args = abi.CGroupedLinearArgs(
        x=x.data_ptr(),
        m=x.shape[0],
        w=_c_tensors(w),
        group_sizes=sizes.data_ptr(),
        bias=address(bias),
        out=out.data_ptr(),
        groups=len(w),
        dtype=DTYPES[out.dtype],
    )
    use(abi.grouped_linear, args, out, p.variant)
