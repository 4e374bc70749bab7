"""Conversion to and from NVFP4. Arguments are checked here, the same way for every device."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._arguments import check_tensor, check_variant, flag, integer
from .._format.constants import BLOCK, FLT_MAX
from .._format.layout import check_layout, scales_shape
from .._format.source import Source
from .._format.tensor import Parts, QuantizedTensor, current_divisor, from_op
from . import quantize_ops as ops
from .calls import DTYPES
from .quantize_problems import (
    Dequantize,
    Quantize,
    QuantizeBoth,
    QuantizeSearched,
    SplitQuantize,
    directions,
)


def _check_dtype(name: str, dtype: torch.dtype) -> None:
    if not isinstance(dtype, torch.dtype) or dtype not in DTYPES:
        raise TypeError(f"{name} is {dtype!r}; use torch.bfloat16, torch.float16 or torch.float32")


def _checked_input(
    x: torch.Tensor, layout: str, blocked_axes: Sequence[int], variant: str | None
) -> tuple[torch.Tensor, Source | None]:
    """`x` detached, and where its gradient goes."""
    check_tensor("x", x)
    check_variant(variant)
    _check_dtype("x", x.dtype)
    check_layout(layout)
    if x.dim() != 2:
        raise ValueError(
            f"x has shape {tuple(x.shape)}; it must be a matrix, such as x.reshape(-1, x.shape[-1])"
        )
    for axis in blocked_axes:
        if x.shape[axis] % BLOCK != 0:
            raise ValueError(
                f"x has {x.shape[axis]} {('rows', 'columns')[axis]}, which this call cuts into "
                f"blocks; pad them to a multiple of {BLOCK}"
            )
    return (x.detach(), Source.of(x)) if x.requires_grad else (x, None)


def _is_square(block: Sequence[int]) -> bool:
    if not isinstance(block, Sequence) or tuple(block) not in ((1, BLOCK), (BLOCK, BLOCK)):
        raise ValueError(f"block is {block!r}; use (1, 16) or (16, 16)")
    return block[0] == BLOCK


def _scalar(name: str, value: torch.Tensor, x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if value.numel() != 1:
        raise ValueError(f"{name} has shape {tuple(value.shape)}; it must be one value")
    return value.detach().to(x.device, dtype)


def _amax_tensor(amax: torch.Tensor | float | None, x: torch.Tensor) -> torch.Tensor | None:
    if amax is None:
        return None
    if isinstance(amax, torch.Tensor):
        return _scalar("amax", amax, x, torch.float32)
    if isinstance(amax, bool) or not hasattr(amax, "__float__"):
        raise TypeError(f"amax is {amax!r}; use a number, a tensor, or None to measure")
    if not 0 <= amax <= FLT_MAX:
        raise ValueError(f"amax is {amax}; it must be finite and not negative, or None to measure")
    return x.new_full((), amax, dtype=torch.float32)


def _seed_tensor(seed: torch.Tensor | int | None, x: torch.Tensor) -> torch.Tensor | None:
    if seed is None:
        return None
    if isinstance(seed, torch.Tensor):
        if seed.is_floating_point():
            raise TypeError(f"seed is {seed.dtype}; use an int or a torch.int64 tensor")
        return _scalar("seed", seed, x, torch.int64)
    if isinstance(seed, bool):
        raise TypeError(f"seed is {seed}; use an int, or None to round to nearest")
    seed = integer("seed", seed)
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"seed is {seed}; it must fit in 64 bits")
    return x.new_full((), seed - 2**64 if seed >= 2**63 else seed, dtype=torch.int64)


def quantize(
    x: torch.Tensor,
    amax: torch.Tensor | float | None = None,
    layout: str = "swizzled",
    block: tuple[int, int] = (1, 16),
    columnwise: bool = False,
    rht: bool = False,
    seed: torch.Tensor | int | None = None,
    *,
    search: bool = False,
    variant: str | None = None,
) -> QuantizedTensor:
    """Quantize a bf16, fp16 or fp32 matrix.

    Args:
        amax: the magnitude that maps to the largest value, after the transform if there is one.
            By default it is measured, which reads `x` once more.
        layout: of the scales, "swizzled" or "linear".
        block: the values that share a scale, (1, 16) or (16, 16).
        columnwise: quantize `x.T`, so that blocks run down the columns of `x`.
        rht: apply the random Hadamard transform to each block first.
        seed: round stochastically. A tensor is read when the kernel runs, so a CUDA graph can
            replay with a new one.
        search: choose each block's scale for the least squared error, as suits a weight.
        variant: run this row of the dispatch table, or fail.
    """
    square, columnwise, rht = _is_square(block), flag("columnwise", columnwise), flag("rht", rht)
    axes = (0, 1) if square else (0,) if columnwise else (1,)
    x, source = _checked_input(x, layout, axes, variant)
    if flag("search", search):
        if square or seed is not None:
            raise ValueError("search=True needs block=(1, 16) and rounds to nearest, with no seed")
        searched = QuantizeSearched(
            x.T if columnwise else x, _amax_tensor(amax, x), layout, rht, variant
        )
        parts = Parts(*ops.quantize_searched(*searched))
        return from_op(parts, layout, source, columnwise=columnwise, rht=rht)
    problem = Quantize(
        x=x,
        amax=_amax_tensor(amax, x),
        seed=_seed_tensor(seed, x),
        layout=layout,
        square=square,
        columnwise=columnwise,
        rht=rht,
        variant=variant,
    )
    return from_op(Parts(*ops.quantize(*problem)), layout, source, columnwise=columnwise, rht=rht)


def quantize_both(
    x: torch.Tensor,
    rht: bool = False,
    *,
    layout: str = "swizzled",
    block: tuple[int, int] = (1, 16),
    seed: torch.Tensor | int | None = None,
    variant: str | None = None,
) -> tuple[QuantizedTensor, QuantizedTensor]:
    """`quantize(x)` and `quantize(x, columnwise=True, rht=rht)`, for half the reads."""
    (x, source), rht = _checked_input(x, layout, (0, 1), variant), flag("rht", rht)
    seed, square = _seed_tensor(seed, x), _is_square(block)
    problem = QuantizeBoth(x=x, seed=seed, layout=layout, square=square, rht=rht, variant=variant)
    rowwise, columnwise = directions(ops.quantize_both(*problem))
    return from_op(rowwise, layout, source), from_op(
        columnwise, layout, source, columnwise=True, rht=rht
    )


def _checked_splits(splits: Sequence[int] | torch.Tensor, rows: int) -> list[int]:
    if isinstance(splits, torch.Tensor):
        if splits.device.type != "cpu":
            raise ValueError(
                f"splits is on {splits.device}, but it sets the outputs' shapes; "
                "pass splits.tolist(), which waits for the GPU"
            )
        splits = splits.tolist()
    if not hasattr(splits, "__iter__"):
        raise TypeError(f"splits is {splits!r}; pass a list with each split's number of rows")
    sizes = [integer("a split", size) for size in splits]
    for index, size in enumerate(sizes):
        if size < 0 or size % BLOCK != 0:
            raise ValueError(f"split {index} has {size} rows; each must be 0, 16, 32, ...")
    if sum(sizes) != rows:
        raise ValueError(f"the splits add up to {sum(sizes)} rows; they must cover x's {rows}")
    return sizes


def _cut(
    flat: torch.Tensor, shapes: Sequence[tuple[int, int]], one_width: bool
) -> Sequence[torch.Tensor]:
    if one_width:  # one call to torch, not one for each piece
        heights = [rows for rows, _ in shapes]
        return flat.view(sum(heights), shapes[0][1]).split_with_sizes(heights)
    pieces = flat.split_with_sizes([rows * cols for rows, cols in shapes])
    return [piece.view(*shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _unpack_splits(
    buffers: Parts,
    shapes: Sequence[tuple[int, int]],
    layout: str,
    sources: Sequence[Source | None],
    *,
    columnwise: bool = False,
    rht: bool = False,
) -> list[QuantizedTensor]:
    data = _cut(buffers.data, [(rows, cols // 2) for rows, cols in shapes], not columnwise)
    scales = _cut(
        buffers.scales, [scales_shape(rows, cols, layout) for rows, cols in shapes], not columnwise
    )
    splits = map(Parts, data, scales, buffers.global_scale.unbind())
    return [
        from_op(parts, layout, source, columnwise=columnwise, rht=rht)
        for parts, source in zip(splits, sources, strict=True)
    ]


def split_quantize(
    x: torch.Tensor,
    splits: Sequence[int] | torch.Tensor,
    rht: bool = False,
    *,
    layout: str = "swizzled",
    block: tuple[int, int] = (1, 16),
    seed: torch.Tensor | int | None = None,
    variant: str | None = None,
) -> list[tuple[QuantizedTensor, QuantizedTensor]]:
    """`quantize_both` on each run of rows, with one launch per pass for up to 1,024 of them.

    `splits` holds the row counts, on the host: multiples of 16, zero included, that add up to
    the rows of `x`. The results are views of shared buffers.
    """
    (x, source), rht = _checked_input(x, layout, (0, 1), variant), flag("rht", rht)
    sizes, cols = _checked_splits(splits, x.shape[0]), x.shape[1]
    seed, square = _seed_tensor(seed, x), _is_square(block)
    if not sizes:
        return []
    problem = SplitQuantize(
        x=x, splits=sizes, seed=seed, layout=layout, square=square, rht=rht, variant=variant
    )
    by_row, by_column = directions(ops.split_quantize(*problem))
    sources = [None] * len(sizes) if source is None else source.split(sizes)
    rowwise = _unpack_splits(by_row, [(rows, cols) for rows in sizes], layout, sources)
    columnwise = _unpack_splits(
        by_column, [(cols, rows) for rows in sizes], layout, sources, columnwise=True, rht=rht
    )
    return list(zip(rowwise, columnwise, strict=True))


def dequantize(
    q: QuantizedTensor, dtype: torch.dtype = torch.bfloat16, *, variant: str | None = None
) -> torch.Tensor:
    """The values of `q`, in the orientation and basis of the matrix that was quantized."""
    if not isinstance(q, QuantizedTensor):
        raise TypeError(f"q is a {type(q).__name__}; pass one QuantizedTensor")
    _check_dtype("dtype", dtype)
    check_variant(variant)
    divisor = q.inverse_global_scale
    scale = q.global_scale if divisor is None else current_divisor(q.global_scale, divisor)
    problem = Dequantize(
        data=q.data,
        scales=q.scales,
        global_scale=scale,
        layout=q.layout,
        columnwise=q.columnwise,
        dtype=dtype,
        rht=q.rht,
        divide=divisor is not None,
        variant=variant,
    )
    values: torch.Tensor = ops.dequantize(*problem)
    return values
