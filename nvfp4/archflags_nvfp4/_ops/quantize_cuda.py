"""The quantizer's ops for CUDA tensors: from a problem to the structs of quantize.h."""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor

from .._abi import quantize as abi
from .._abi.base import CTensor
from .._format.tensor import Operand, Parts
from .calls import DTYPES, add_workspace, address, aligned_operand, c_tensor, make_call
from .quantize_problems import Dequantize, Quantize, QuantizeBoth, SplitQuantize, directions


def _has_rows(x: Tensor) -> bool:
    """Whether the kernels can read `x` where it is. They take any alignment and row stride."""
    return x.stride(1) == 1 and x.stride(0) != 0


def _matrix(x: Tensor) -> abi.CMatrix:
    return abi.CMatrix(x.data_ptr(), *x.shape, x.stride(0), DTYPES[x.dtype])


def _scalar(name: str, value: Tensor | None, dtype: torch.dtype, x: Tensor) -> int | None:
    if value is not None and (value.device, value.dtype, value.numel()) != (x.device, dtype, 1):
        raise ValueError(f"{name} must be one {dtype} value on {x.device}")
    return address(value)


def _options(
    p: Quantize | QuantizeBoth | SplitQuantize, amax: Tensor | None = None
) -> abi.CQuantizeOptions:
    return abi.CQuantizeOptions(
        amax=_scalar("amax", amax, torch.float32, p.x),
        seed=_scalar("seed", p.seed, torch.int64, p.x),
        square_blocks=p.square,
    )


def _launch(
    p: Quantize | QuantizeBoth,
    options: abi.CQuantizeOptions,
    *,
    rowwise: CTensor | None,
    columnwise: CTensor | None,
) -> None:
    x = p.x
    if not _has_rows(x):
        if _has_rows(x.T):  # a transposed view needs no copy: the directions change places
            x, rowwise, columnwise = x.T, columnwise, rowwise
        else:
            x = x.clone(memory_format=torch.contiguous_format)
    call = make_call(x, p.variant)
    _workspace = add_workspace(call, abi.workspace_bytes(1)) if options.amax is None else None
    abi.quantize(call, _matrix(x), options, rowwise, columnwise)


def quantize(p: Quantize) -> tuple[Tensor, ...]:
    results = p.new_output()
    out = c_tensor(Operand(*Parts(*results), p.layout), p.rht)
    rowwise, columnwise = (None, out) if p.columnwise else (out, None)
    _launch(p, _options(p, p.amax), rowwise=rowwise, columnwise=columnwise)
    return results


def quantize_both(p: QuantizeBoth) -> tuple[Tensor, ...]:
    results = p.new_output()
    rowwise, columnwise = (Operand(*parts, p.layout) for parts in directions(results))
    _launch(p, _options(p), rowwise=c_tensor(rowwise), columnwise=c_tensor(columnwise, p.rht))
    return results


def split_quantize(p: SplitQuantize) -> tuple[Tensor, ...]:
    results, count = p.new_output(), len(p.splits)
    rowwise, columnwise = (Operand(*parts, p.layout) for parts in directions(results))
    x = p.x if _has_rows(p.x) else p.x.clone(memory_format=torch.contiguous_format)
    rows, cols = x.shape
    call = make_call(x, p.variant)
    _workspace = add_workspace(call, abi.workspace_bytes(count))
    abi.split_quantize(
        call,
        _matrix(x),
        (ctypes.c_int64 * count)(*p.splits),
        count,
        _options(p),
        c_tensor(rowwise, shape=(rows, cols)),
        c_tensor(columnwise, p.rht, shape=(cols, rows)),
    )
    return results


def dequantize(p: Dequantize) -> Tensor:
    p.q.check()
    q, out = aligned_operand(p.q), p.new_output()
    call = make_call(q.data, p.variant)
    options = abi.CDequantizeOptions(transpose=p.columnwise, divide=p.divide)
    abi.dequantize(call, c_tensor(q, p.rht), options, out.data_ptr(), DTYPES[p.dtype])
    return out
