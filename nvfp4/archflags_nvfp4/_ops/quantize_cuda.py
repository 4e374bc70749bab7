"""The quantizer's ops for CUDA tensors: from a problem to the structs of quantize.h."""

from __future__ import annotations

import ctypes
import warnings

import torch
from torch import Tensor

from .._abi import library
from .._abi import quantize as abi
from .._abi.base import CTensor
from .._format.constants import AMAX_PER_GLOBAL_SCALE
from .._format.tensor import Operand, Parts
from .calls import DTYPES, add_workspace, address, aligned_operand, c_tensor, make_call
from .quantize_problems import (
    Dequantize,
    Quantize,
    QuantizeBoth,
    QuantizeScaled,
    QuantizeSearched,
    SplitQuantize,
    directions,
)


def _has_rows(x: Tensor) -> bool:
    """Whether the kernels can read `x` where it is. They take any alignment and row stride."""
    return x.stride(1) == 1 and x.stride(0) != 0


def _with_rows(x: Tensor) -> Tensor:
    return x if _has_rows(x) else x.clone(memory_format=torch.contiguous_format)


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
    if not _has_rows(p.x) and _has_rows(p.x.T):  # it needs no copy: the directions change places
        x, rowwise, columnwise = p.x.T, columnwise, rowwise
    else:
        x = _with_rows(p.x)
    call = make_call(x, p.variant)
    _workspace = add_workspace(call, abi.workspace_bytes(1)) if options.amax is None else None
    abi.quantize(call, _matrix(x), options, rowwise, columnwise)


def quantize(p: Quantize) -> tuple[Tensor, ...]:
    results = p.new_output()
    out = c_tensor(Operand(*Parts(*results), p.layout), p.rht)
    rowwise, columnwise = (None, out) if p.columnwise else (out, None)
    _launch(p, _options(p, p.amax), rowwise=rowwise, columnwise=columnwise)
    return results


def quantize_scaled(p: QuantizeScaled) -> tuple[Tensor, ...]:
    if library.version() < 2:
        warnings.warn(
            f"{library.get_library()} is too old to use a stored activation scale exactly, so it "
            "may be off in its last bit; rebuild the library",
            stacklevel=1,
        )
        amax = (p.scale.reciprocal() if p.is_divisor else p.scale) * AMAX_PER_GLOBAL_SCALE
        return quantize(Quantize(p.x, amax, layout=p.layout, variant=p.variant))
    x, results = _with_rows(p.x), p.new_output()
    scale, out = _scalar("scale", p.scale, torch.float32, x), Operand(*Parts(*results), p.layout)
    abi.quantize_scaled(make_call(x, p.variant), _matrix(x), scale, p.is_divisor, c_tensor(out))
    return results


def quantize_searched(p: QuantizeSearched) -> tuple[Tensor, ...]:
    x, results = _with_rows(p.x), p.new_output()
    call, out = make_call(x, p.variant), c_tensor(Operand(*Parts(*results), p.layout), p.rht)
    _workspace = add_workspace(call, abi.workspace_bytes(1)) if p.amax is None else None
    abi.quantize_searched(call, _matrix(x), _scalar("amax", p.amax, torch.float32, x), out)
    return results


def quantize_both(p: QuantizeBoth) -> tuple[Tensor, ...]:
    results = p.new_output()
    rowwise, columnwise = (Operand(*parts, p.layout) for parts in directions(results))
    _launch(p, _options(p), rowwise=c_tensor(rowwise), columnwise=c_tensor(columnwise, p.rht))
    return results


def split_quantize(p: SplitQuantize) -> tuple[Tensor, ...]:
    results, count = p.new_output(), len(p.splits)
    rowwise, columnwise = (Operand(*parts, p.layout) for parts in directions(results))
    x = _with_rows(p.x)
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
