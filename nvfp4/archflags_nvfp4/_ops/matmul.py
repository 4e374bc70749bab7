"""Matrix products with NVFP4 operands. Sums are fp32, and a result is rounded once.

An operand counts as it is stored, `[rows, cols]`, so a columnwise tensor stands for the transpose
of the matrix that was quantized. `linear` and `grouped_linear` hold their weight frozen.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._arguments import check_tensor, check_variant, flag, integer
from .._format.tensor import QuantizedTensor, operand
from . import gradient
from . import matmul_ops as ops
from .matmul_problems import Gemm, GroupedGemm, GroupedLinear, Linear, check_dtype

Groups = Sequence[QuantizedTensor | tuple[QuantizedTensor, QuantizedTensor]]

_MAX_SPLITS = 65535


def _check_quantized(name: str, value: object) -> None:
    if not isinstance(value, QuantizedTensor):
        raise TypeError(f"{name} is a {type(value).__name__}; pass the result of quantize()")


def _check_pair(a: QuantizedTensor, b: QuantizedTensor, index: str = "") -> None:
    if a.rht != b.rht:
        raise ValueError(
            f"only {'a' if a.rht else 'b'}{index} carries the random Hadamard transform; "
            "quantize both operands with rht=True, or neither"
        )


def _check_weight(name: str, w: QuantizedTensor) -> None:
    if w.rht:
        raise ValueError(
            f"{name} carries the random Hadamard transform and x cannot; "
            "quantize it with rht=False, or quantize x too and call gemm"
        )


def _autocast_lowers(tensor: torch.Tensor) -> bool:
    """Under autocast, norms and parameters are fp32, and it is each matmul that casts them."""
    if tensor.dtype != torch.float32 or tensor.is_meta:
        return False
    return torch.is_autocast_enabled(tensor.device.type)


def activations(x: object, alternative: str) -> torch.Tensor:
    if not isinstance(x, torch.Tensor):
        raise TypeError(
            f"x is a {type(x).__name__}; pass a bf16 or fp16 tensor, "
            f"or call {alternative} if both operands are NVFP4"
        )
    return x.to(torch.get_autocast_dtype(x.device.type)) if _autocast_lowers(x) else x


def _bias(bias: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor | None:
    check_tensor("bias", bias, optional=True)
    return bias.to(dtype) if bias is not None and _autocast_lowers(bias) else bias


def _splits(splits: int | None) -> int:
    if splits is None:
        return 0
    splits = integer("splits", splits)
    if splits < 1:
        raise ValueError(f"splits is {splits}; pass at least 1, or None to have it chosen")
    return min(splits, _MAX_SPLITS)


def _members(name: str, groups: Groups, columnwise: bool) -> list[QuantizedTensor]:
    if not isinstance(groups, Sequence):
        raise TypeError(
            f"{name} is a {type(groups).__name__}; pass a list with one NVFP4 tensor per group, "
            "or the result of split_quantize()"
        )
    members = []
    for index, group in enumerate(groups):
        is_pair = isinstance(group, (tuple, list)) and len(group) == 2
        member = group[1 if columnwise else 0] if is_pair else group  # type: ignore[index]
        _check_quantized(f"{name}[{index}]", member)
        members.append(member)
    return members  # type: ignore[return-value]


def gemm(
    a: QuantizedTensor,
    b: QuantizedTensor,
    bias: torch.Tensor | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
    *,
    variant: str | None = None,
    splits: int | None = None,
) -> torch.Tensor:
    """`a @ b.T + bias` for NVFP4 `a` `[M, K]` and `b` `[N, K]`.

    Args:
        a, b: both carry the random Hadamard transform, or neither does.
        bias: `[N]`, of `out_dtype`.
        out_dtype: bf16 or fp16.
        variant: run this kernel, or fail.
        splits: cut K into this many slices, at most one to a tile. None lets the kernel choose.
    """
    _check_quantized("a", a)
    _check_quantized("b", b)
    _check_pair(a, b)
    check_dtype("out_dtype", out_dtype)
    bias = _bias(bias, out_dtype)
    check_variant(variant)
    problem = Gemm(operand(a), operand(b), bias, out_dtype, variant, _splits(splits))
    return gradient.of_gemm(ops.gemm(*problem.flat()), a, b, bias)


def linear(
    x: torch.Tensor,
    w: QuantizedTensor,
    bias: torch.Tensor | None = None,
    *,
    variant: str | None = None,
    splits: int | None = None,
) -> torch.Tensor:
    """`x @ w.T + bias` for bf16 or fp16 `x` `[..., K]` and NVFP4 `w` `[N, K]`.

    `bias` `[N]` and the result have the dtype of `x`. `w` is neither changed nor cached. `variant`
    and `splits` are as for `gemm`.
    """
    x = activations(x, "gemm")
    bias = _bias(bias, x.dtype)
    check_variant(variant)
    _check_quantized("w", w)
    _check_weight("w", w)
    problem = Linear(x, operand(w), w.rows, w.cols, bias, variant, _splits(splits))
    return gradient.of_linear(ops.linear(*problem.flat()), problem)


def grouped_gemm(
    a: Groups,
    b: Groups,
    out_dtype: torch.dtype = torch.bfloat16,
    *,
    columnwise: bool = False,
    variant: str | None = None,
) -> list[torch.Tensor]:
    """`[a[g] @ b[g].T for g in groups]`. Groups may differ in M, N and K, and may be empty.

    Args:
        a, b: an NVFP4 tensor for each group, or a (rowwise, columnwise) pair as `split_quantize`
            gives it.
        out_dtype: bf16 or fp16.
        columnwise: take the second member of each pair, as a weight gradient does.
        variant: run this kernel, or fail.
    """
    columnwise = flag("columnwise", columnwise)
    check_dtype("out_dtype", out_dtype)
    check_variant(variant)
    left, right = _members("a", a, columnwise), _members("b", b, columnwise)
    if len(left) != len(right):
        raise ValueError(f"a has {len(left)} groups and b has {len(right)}; they must pair up")
    if not left:
        return []
    for index in range(len(left)):
        _check_pair(left[index], right[index], f"[{index}]")
    problem = GroupedGemm(list(map(operand, left)), list(map(operand, right)), out_dtype, variant)
    return list(map(gradient.of_gemm, ops.grouped_gemm(*problem.flat()), left, right))


def grouped_linear(
    x: torch.Tensor,
    w: Groups,
    group_sizes: torch.Tensor | Sequence[int],
    bias: torch.Tensor | None = None,
    *,
    variant: str | None = None,
) -> torch.Tensor:
    """Multiply the first `group_sizes[0]` rows of `x` by `w[0].T`, the next by `w[1].T`, and so on.

    Args:
        x: bf16 or fp16 `[M, K]`.
        w: an NVFP4 `[N, K]` for each group, or a pair from `split_quantize`, whose rowwise member
            is used.
        group_sizes: int32 or int64 on the device of `x`. The host never reads them: a negative
            size counts as 0, groups end at row M, and rows that no group reaches give zeros. A
            list is checked and copied to the device, which a CUDA graph cannot capture.
        bias: `[groups, N]`, with the dtype of `x`.
        variant: run this kernel, or fail.
    """
    x = activations(x, "grouped_gemm")
    bias = _bias(bias, x.dtype)
    check_variant(variant)
    weights = _members("w", w, columnwise=False)
    if not weights:
        raise ValueError("w is empty; pass at least one weight")
    for index, weight in enumerate(weights):
        _check_weight(f"w[{index}]", weight)
    if not isinstance(group_sizes, torch.Tensor):
        if not hasattr(group_sizes, "__iter__"):
            raise TypeError(f"group_sizes is {group_sizes!r}; pass one row count for each weight")
        sizes = [integer("a group's size", size) for size in group_sizes]
        if any(size < 0 for size in sizes) or (sum(sizes),) != x.shape[:1]:
            raise ValueError(
                f"group_sizes add up to {sum(sizes)} and x is {tuple(x.shape)}; "
                "pass row counts, none negative, that add up to the rows of x"
            )
        group_sizes = torch.tensor(sizes, dtype=torch.int32, device=x.device)
    problem = GroupedLinear(x, list(map(operand, weights)), group_sizes, bias, variant)
    return gradient.of_grouped_linear(ops.grouped_linear(*problem.flat()), problem)
