"""The arguments of each matmul op, by name. A torch op takes them flat, as its `SCHEMA` says.

`new_output` checks what shapes can tell and allocates the result, so it is also the fake kernel.
`check_operands` follows it before a real kernel runs: the members of a QuantizedTensor can be
replaced after its own check.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from .._abi.matmul import MAX_GROUPS
from .._format.tensor import Operand

HALF_TYPES = (torch.bfloat16, torch.float16)


class Problem(Protocol):
    SCHEMA: ClassVar[str]
    variant: str | None

    @classmethod
    def from_flat(cls, *flat: Any) -> Problem: ...

    def new_output(self) -> Any: ...

    def check_operands(self) -> None: ...


def check_dtype(name: str, dtype: torch.dtype) -> None:
    if dtype not in HALF_TYPES:
        raise ValueError(f"{name} is {dtype!r}; use torch.bfloat16 or torch.float16")


def check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(
            f"{name} is on {tensor.device} but the first operand is on {device}; "
            "move them to one device"
        )


def _check_bias(bias: Tensor | None, shape: tuple[int, ...], out: Tensor) -> None:
    if bias is None:
        return
    if bias.shape != shape or bias.dtype != out.dtype:
        raise ValueError(
            f"bias is {bias.dtype} {tuple(bias.shape)}; it must be {out.dtype} {shape}"
        )
    check_device("bias", bias, out.device)


def check_activations(x: Tensor, cols: int) -> None:
    check_dtype("x", x.dtype)
    if x.dim() == 0 or x.shape[-1] != cols:
        raise ValueError(
            f"x is {tuple(x.shape)} and w has {cols} columns; "
            f"x @ w.T needs the last dimension of x to be {cols}"
        )


def _check_groups(count: int) -> None:
    if not 1 <= count <= MAX_GROUPS:
        raise ValueError(f"there are {count} groups; one call takes from 1 to {MAX_GROUPS}")


def _new_product(a: Tensor, b: Tensor, dtype: torch.dtype, group: int | None = None) -> Tensor:
    index = "" if group is None else f"[{group}]"
    if a.shape[1] != b.shape[1]:
        raise ValueError(
            f"a{index} is {a.shape[0]} x {2 * a.shape[1]} and b{index} is {b.shape[0]} x "
            f"{2 * b.shape[1]}; a @ b.T needs the same number of columns in both"
        )
    check_device(f"b{index}", b, a.device)
    return torch.empty(a.shape[0], b.shape[0], dtype=dtype, device=a.device)


def flatten(operands: Sequence[Operand]) -> tuple[list[Any], ...]:
    """The four lists that a schema has for a list of operands."""
    return (
        [q.data for q in operands],
        [q.scales for q in operands],
        [q.global_scale for q in operands],
        [q.layout == "swizzled" for q in operands],
    )


def unflatten(
    data: list[Tensor], scales: list[Tensor], global_scales: list[Tensor], swizzled: list[bool]
) -> list[Operand]:
    layouts = ["swizzled" if flag else "linear" for flag in swizzled]
    return list(map(Operand, data, scales, global_scales, layouts))


@dataclass(slots=True)
class Gemm:
    SCHEMA: ClassVar = (
        "gemm(Tensor a, Tensor a_scales, Tensor a_global_scale, str a_layout, "
        "Tensor b, Tensor b_scales, Tensor b_global_scale, str b_layout, "
        "Tensor? bias, ScalarType dtype, str? variant, int splits) -> Tensor"
    )

    a: Operand
    b: Operand
    bias: Tensor | None
    dtype: torch.dtype
    variant: str | None = None
    splits: int = 0  # 0 lets the kernel choose

    def flat(self) -> tuple[Any, ...]:
        return *self.a, *self.b, self.bias, self.dtype, self.variant, self.splits

    @classmethod
    def from_flat(cls, *flat: Any) -> Gemm:
        *operands, bias, dtype, variant, splits = flat
        return cls(Operand(*operands[:4]), Operand(*operands[4:]), bias, dtype, variant, splits)

    def new_output(self) -> Tensor:
        out = _new_product(self.a.data, self.b.data, self.dtype)
        _check_bias(self.bias, (out.shape[1],), out)
        return out

    def check_operands(self) -> None:
        self.a.check()
        self.b.check()


@dataclass(slots=True)
class Linear:
    SCHEMA: ClassVar = (
        "linear(Tensor x, Tensor data, Tensor? scales, Tensor global_scale, str layout, "
        "SymInt rows, SymInt cols, Tensor? bias, str? variant, int splits) -> Tensor"
    )

    x: Tensor
    w: Operand
    rows: int  # of w, whose data is flat if it is packed
    cols: int
    bias: Tensor | None = None
    variant: str | None = None
    splits: int = 0

    def flat(self) -> tuple[Any, ...]:
        return self.x, *self.w, self.rows, self.cols, self.bias, self.variant, self.splits

    @classmethod
    def from_flat(cls, *flat: Any) -> Linear:
        x, data, scales, global_scale, layout, rows, cols, bias, variant, splits = flat
        w = Operand(data, scales, global_scale, layout)
        return cls(x, w, rows, cols, bias, variant, splits)

    def new_output(self) -> Tensor:
        x = self.x
        check_activations(x, self.cols)
        device = x.device
        check_device("w", self.w.data, device)
        out = torch.empty(*x.shape[:-1], self.rows, dtype=x.dtype, device=device)
        _check_bias(self.bias, (self.rows,), out)
        return out

    def check_operands(self) -> None:
        self.w.check(may_be_packed=True)


class LinearFp8(Linear):
    """It is exact wherever no FP8 kernel wants it, as on a CPU."""

    SCHEMA: ClassVar = Linear.SCHEMA.replace("linear(", "linear_fp8(")


@dataclass(slots=True)
class GroupedGemm:
    SCHEMA: ClassVar = (
        "grouped_gemm(Tensor[] a, Tensor[] a_scales, Tensor[] a_global_scales, bool[] a_swizzled, "
        "Tensor[] b, Tensor[] b_scales, Tensor[] b_global_scales, bool[] b_swizzled, "
        "ScalarType dtype, str? variant) -> Tensor[]"
    )

    a: list[Operand]
    b: list[Operand]
    dtype: torch.dtype
    variant: str | None = None

    def flat(self) -> tuple[Any, ...]:
        return *flatten(self.a), *flatten(self.b), self.dtype, self.variant

    @classmethod
    def from_flat(cls, *flat: Any) -> GroupedGemm:
        *operands, dtype, variant = flat
        return cls(unflatten(*operands[:4]), unflatten(*operands[4:]), dtype, variant)

    def new_output(self) -> list[Tensor]:
        _check_groups(len(self.a))
        for group, a in enumerate(self.a):
            check_device(f"a[{group}]", a.data, self.a[0].data.device)
        pairs = enumerate(zip(self.a, self.b, strict=True))
        return [_new_product(a.data, b.data, self.dtype, group) for group, (a, b) in pairs]

    def check_operands(self) -> None:
        for operand in *self.a, *self.b:
            operand.check()


@dataclass(slots=True)
class GroupedLinear:
    SCHEMA: ClassVar = (
        "grouped_linear(Tensor x, Tensor[] w, Tensor[] scales, Tensor[] global_scales, "
        "bool[] swizzled, Tensor group_sizes, Tensor? bias, str? variant) -> Tensor"
    )

    x: Tensor
    w: list[Operand]
    group_sizes: Tensor
    bias: Tensor | None = None
    variant: str | None = None

    def flat(self) -> tuple[Any, ...]:
        return self.x, *flatten(self.w), self.group_sizes, self.bias, self.variant

    @classmethod
    def from_flat(cls, *flat: Any) -> GroupedLinear:
        x, *w, group_sizes, bias, variant = flat
        return cls(x, unflatten(*w), group_sizes, bias, variant)

    def new_output(self) -> Tensor:
        x, sizes, groups = self.x, self.group_sizes, len(self.w)
        _check_groups(groups)
        first = self.w[0]
        for group, w in enumerate(self.w):
            check_device(f"w[{group}]", w.data, x.device)
            if w.data.shape != first.data.shape or w.layout != first.layout:
                raise ValueError(
                    f"w[{group}] and w[0] differ in shape or scale layout; all must have the "
                    "same, or use grouped_gemm"
                )
        rows, cols = first.shape
        check_activations(x, cols)
        if x.dim() != 2:
            raise ValueError(f"x is {tuple(x.shape)}; it must be [rows, cols], sorted by group")
        if sizes.shape != (groups,) or sizes.dtype not in (torch.int32, torch.int64):
            raise ValueError(
                f"group_sizes is {sizes.dtype} {tuple(sizes.shape)}; "
                f"it must be int32 or int64 ({groups},), one row count for each weight"
            )
        check_device("group_sizes", sizes, x.device)
        out = torch.empty(x.shape[0], rows, dtype=x.dtype, device=x.device)
        _check_bias(self.bias, (groups, rows), out)
        return out

    def check_operands(self) -> None:
        for operand in self.w:
            operand.check()
