"""Which variant would take a call. The call is made, and its ops are asked about instead of run."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._abi import base
from .._abi.table import SHORTCUTS, capability
from . import (
    experts_cuda,
    experts_ops,
    experts_problem,
    matmul_cuda,
    matmul_ops,
    matmul_problems,
    quantize_ops,
    quantize_problems,
    slabs,
)

_MATMULS: dict[object, tuple[type[matmul_problems.Problem], Callable[..., None]]] = {
    matmul_ops.gemm: (matmul_problems.Gemm, matmul_cuda.gemm),
    matmul_ops.linear: (matmul_problems.Linear, matmul_cuda.linear),
    matmul_ops.linear_fp8: (matmul_problems.LinearFp8, matmul_cuda.linear),
    matmul_ops.grouped_gemm: (matmul_problems.GroupedGemm, matmul_cuda.grouped_gemm),
    matmul_ops.grouped_linear: (matmul_problems.GroupedLinear, matmul_cuda.grouped_linear),
    experts_ops.experts: (experts_problem.Experts, experts_cuda.experts),
}
# With the op of the dispatch table that each one runs.
_CONVERTERS: dict[object, tuple[type[quantize_problems.Problem], str]] = {
    quantize_ops.quantize: (quantize_problems.Quantize, "quantize"),
    quantize_ops.quantize_scaled: (quantize_problems.QuantizeScaled, "quantize"),
    quantize_ops.quantize_searched: (quantize_problems.QuantizeSearched, "quantize"),
    quantize_ops.quantize_both: (quantize_problems.QuantizeBoth, "quantize"),
    quantize_ops.split_quantize: (quantize_problems.SplitQuantize, "split_quantize"),
    quantize_ops.dequantize: (quantize_problems.Dequantize, "dequantize"),
}


class Choice(NamedTuple):
    op: str
    variant: str | None  # None if no variant would take it
    reasons: dict[str, str]  # why each other variant would not


class _Asking(torch.overrides.TorchFunctionMode):
    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self.choices: list[Choice] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is slabs.linear:  # it calls other ops
            with self:
                return slabs.multiply(*args)
        if func in _MATMULS:
            kind, describe = _MATMULS[func]
            product = kind.from_flat(*args)
            out: Any = product.new_output()
            product.check_operands()
            describe(product, out, lambda op, *rest: self._ask(op.name, *rest))
        elif func in _CONVERTERS:
            converter, name = _CONVERTERS[func]
            problem = converter(*args)
            out = problem.new_output()
            self._ask(name, None, args[0], problem.variant)
        else:
            return func(*args, **kwargs or {})
        for tensor in [out] if isinstance(out, Tensor) else out:
            tensor.zero_()
        return out

    def _ask(
        self, op: str, args: ctypes.Structure | None, like: Tensor, variant: str | None
    ) -> None:
        if not (like.is_cuda or self.gpu):
            raise ValueError(
                f"the tensors are on {like.device}, where no variant runs; move them to a GPU, or "
                "name one, such as gpu='9.0'"
            )
        call = base.CCall(like.get_device(), variant=None if variant is None else variant.encode())
        verdicts, count = ctypes.POINTER(base.CVerdict)(), ctypes.c_int32()
        pointer = None if args is None else ctypes.byref(args)
        base.which(call, op.encode(), pointer, self.gpu, verdicts, count)
        said = {each.variant.decode(): each.reason for each in verdicts[: count.value]}
        taker = next((name for name, reason in said.items() if reason is None), None)
        reasons = {name: reason.decode() for name, reason in said.items() if reason is not None}
        self.choices.append(Choice(op, taker, reasons))
        if op in SHORTCUTS and taker is None and not variant:
            self._ask(SHORTCUTS[op], args, like, variant)


def which(
    function: Callable[..., object],
    /,
    *args: Any,
    gpu: str | tuple[int, int] | None = None,
    **kwargs: Any,
) -> list[Choice]:
    """The variants that `function(*args, **kwargs)` would run, and why not the others.

    Args:
        function: one of this package's functions, a `Linear`, or anything that calls them. It is
            called, but each of our ops launches nothing and returns zeros.
        gpu: answer for this compute capability, such as "12.1". The tensors may then be on the CPU.

    Returns:
        An `(op, variant, reasons)` for each op that it calls, in order.
    """
    with torch.no_grad(), _Asking(0 if gpu is None else capability(gpu)) as asking:
        function(*args, **kwargs)
    choices: list[Choice] = asking.choices
    return choices
