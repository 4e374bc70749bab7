"""What a layer computes from its state."""

from __future__ import annotations

import torch
from torch import Tensor

from .._abi import library
from .._abi import matmul as abi
from .._arguments import InputMode
from .._format.tensor import Operand, Parts
from .._ops import gradient, matmul_ops, quantize_ops, slabs
from .._ops.launchers import LinearLauncher, QuantizingLauncher
from .._ops.matmul import activations
from .._ops.matmul_problems import Gemm, Linear, check_activations
from .._ops.quantize_problems import Quantize, QuantizeScaled
from .checkpoint import check_low_rank
from .conventions import TERMS
from .state import Shape, State


def _input_scale(state: State) -> tuple[Tensor | None, bool]:
    """With whether it is a divisor."""
    is_divisor = state.input_scale is None
    return state.inverse_input_scale if is_divisor else state.input_scale, is_divisor


def _quantized(x: Tensor, state: State) -> Operand:
    rows = (x.detach() if x.requires_grad else x).unsqueeze(0).flatten(0, -2)
    scale, is_divisor = _input_scale(state)
    if scale is None:
        parts = quantize_ops.quantize(*Quantize(rows))
    else:
        problem = QuantizeScaled(rows, scale, is_divisor, layout="swizzled", variant=None)
        parts = quantize_ops.quantize_scaled(*problem)
    return Operand(*Parts(*parts), "swizzled")


def forward(
    x: Tensor, state: State, shape: Shape, bias: Tensor | None, quantize_input: InputMode = False
) -> Tensor:
    x = activations(x, "gemm")
    (rows, cols), dtype = shape, x.dtype
    if bias is not None and bias.dtype != dtype:
        bias = bias.to(dtype)
    if state.pre_quant_scale is not None:
        check_activations(x, cols)
        x = (x * state.pre_quant_scale.flatten()).to(dtype)

    problem = Linear(x, state.operand(), rows, cols, bias)
    if quantize_input is True:
        check_activations(x, cols)
        product = Gemm(_quantized(x, state), problem.w, bias, dtype)
        out = matmul_ops.gemm(*product.flat()).view(*x.shape[:-1], rows)
    elif quantize_input == "fp8":
        out = matmul_ops.linear_fp8(*problem.flat())
    else:
        may_decode = x.is_cuda and not problem.w.is_packed
        out = (slabs.linear if may_decode else matmul_ops.linear)(*problem.flat())
    result = gradient.of_linear(out, problem)

    a, b = state.lora_a, state.lora_b
    if a is None or b is None:
        if a is not b:
            check_low_rank(a, b)
        return result
    linear = torch.nn.functional.linear
    return result + linear(linear(x, a.to(dtype)), b.to(dtype)).to(dtype)


def launcher(state: State, shape: Shape, quantize_input: InputMode) -> LinearLauncher | None:
    """`forward` without the dispatcher, if that is one product of the state's own tensors."""
    has_terms = any(getattr(state, field) is not None for field in TERMS)
    if has_terms or state.global_scale is None or 0 in shape or library.version() < 2:
        return None
    w, (scale, is_divisor) = state.operand(), _input_scale(state)
    w.check(may_be_packed=quantize_input is not True)
    if not w.is_packed and w.shape != shape:
        return None
    if quantize_input is not True:
        return LinearLauncher(abi.linear_fp8 if quantize_input else abi.linear, w, shape)
    if scale is not None and (scale.dtype, scale.numel()) != (torch.float32, 1):
        return None
    return QuantizingLauncher(w, shape, scale, is_divisor)
