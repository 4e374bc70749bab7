"""Puts a matmul's result in the graph of each source that wants a gradient.

A gradient is that of the decoded operands, and passes straight through a quantization. Under
no_grad none of this costs anything.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .._format.tensor import QuantizedTensor, operand, source_of
from . import gradient_ops
from .matmul_problems import GroupedLinear, Linear, flatten


def wants_gradient(x: Tensor) -> bool:
    if not torch.compiler.is_compiling() and unpack_dual(x).tangent is not None:  # type: ignore[no-untyped-call]
        raise RuntimeError("an NVFP4 matmul has no forward-mode derivative; use the backward pass")
    return x.requires_grad


def _with_bias(out: Tensor, bias: Tensor | None) -> Tensor:
    return gradient_ops.bias(out, bias) if bias is not None and bias.requires_grad else out


def of_linear(out: Tensor, p: Linear) -> Tensor:
    if not torch.is_grad_enabled():
        return out
    if wants_gradient(p.x):
        out = gradient_ops.operand(out, p.x, *p.w, p.rows, p.cols, False, False)
    return _with_bias(out, p.bias)


def of_gemm(
    out: Tensor, a: QuantizedTensor, b: QuantizedTensor, bias: Tensor | None = None
) -> Tensor:
    if not torch.is_grad_enabled():
        return out
    for one, other, is_right in (a, b, False), (b, a, True):
        source = source_of(one)
        if source is not None:
            described = *operand(other), other.rows, other.cols, other.rht
            out = gradient_ops.operand(out, source, *described, is_right)
    return _with_bias(out, bias)


def of_grouped_linear(out: Tensor, p: GroupedLinear) -> Tensor:
    if not torch.is_grad_enabled():
        return out
    if wants_gradient(p.x):
        out = gradient_ops.groups(out, p.x, p.group_sizes, *flatten(p.w))
    if p.bias is not None and p.bias.requires_grad:
        rows = out.shape[0]
        ends = p.group_sizes.clamp(0, rows).cumsum(0)
        group = torch.searchsorted(ends, torch.arange(rows, device=out.device), right=True)
        # One more group takes the rows that no other reaches. The rows' gradients add up in fp32.
        out = _with_bias(out, torch.nn.functional.pad(p.bias.float(), (0, 0, 0, 1))[group])
    return out
