"""The quantized tensor."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.utils._pytree as pytree

from .._arguments import check_tensor, flag
from .constants import BLOCK
from .layout import check_layout, from_linear, scales_shape, to_linear
from .source import Source


class Parts(NamedTuple):
    """What the quantizer makes of one matrix."""

    data: torch.Tensor
    scales: torch.Tensor
    global_scale: torch.Tensor


class Operand(NamedTuple):
    """An NVFP4 matrix as a torch op takes it. A packed one has flat data and no scales."""

    data: torch.Tensor
    scales: torch.Tensor | None
    global_scale: torch.Tensor
    layout: str

    @property
    def is_packed(self) -> bool:
        return self.layout.startswith("packed")

    @property
    def shape(self) -> tuple[int, int]:
        rows, half = self.data.shape
        return rows, 2 * half

    def check(self, may_be_packed: bool = False) -> None:
        """Refuse parts that do not make one matrix: a kernel would read past their ends."""
        if not (may_be_packed and self.is_packed):
            _check_blocks(self.data, self.scales, self.layout)
        _check_global_scale(self.data, self.global_scale)


# Built, so that it is not the same object as a caller's "swizzled".
_ASSUMED_LAYOUT = "".join("swizzled")


@dataclass(eq=False, repr=False)
class QuantizedTensor:
    """A matrix whose values are `e2m1(code) * e4m3(block scale) * global_scale`.

    Attributes:
        data: uint8 `[rows, cols / 2]`, two codes to a byte, the first in the low nibble.
        scales: the e4m3 bits as uint8; `[rows, cols / 16]` if linear, padded if swizzled.
        global_scale: one fp32 value.
        layout: "swizzled" or "linear".
        columnwise: `data` holds the transpose of the matrix that was quantized.
        rht: each block carries the random Hadamard transform.
        inverse_global_scale: the divisor as a checkpoint stored it, if it did. `dequantize` divides
            by it and `write_layer` returns it: in fp32, `1 / (1 / s)` is often not `s`.
    """

    data: torch.Tensor
    scales: torch.Tensor
    global_scale: torch.Tensor
    layout: str = _ASSUMED_LAYOUT
    columnwise: bool = False
    rht: bool = False
    inverse_global_scale: torch.Tensor | None = None

    if TYPE_CHECKING:
        _source: Source | None = field(init=False)
    else:
        _source = None  # no field, so that it is neither an argument nor stored

    def __post_init__(self) -> None:
        for name in "data", "scales", "global_scale":
            check_tensor(name, getattr(self, name))
        check_tensor("inverse_global_scale", self.inverse_global_scale, optional=True)
        self.columnwise, self.rht = flag("columnwise", self.columnwise), flag("rht", self.rht)
        if self.data.dtype == torch.float4_e2m1fn_x2:
            self.data = self.data.view(torch.uint8)
        if self.scales.dtype == torch.float8_e4m3fn:
            self.scales = self.scales.view(torch.uint8)
        assumed = not torch.compiler.is_compiling() and self.layout is _ASSUMED_LAYOUT
        if assumed:
            self.layout = "swizzled"
        operand(self).check()
        # Any other shape of scales has just shown its layout.
        ambiguous = assumed and self.scales.shape == scales_shape(self.rows, self.cols, "linear")
        if ambiguous and self.scales.numel() > 0:
            warnings.warn(
                "these scales are taken as swizzled, but row-major ones have the same shape; pass "
                "layout='linear' for a checkpoint's row-major scales, or else layout='swizzled'",
                stacklevel=3,
            )

    @property
    def rows(self) -> int:
        """The rows of `data`."""
        return self.data.shape[0]

    @property
    def cols(self) -> int:
        """The number of values along the quantized axis."""
        return 2 * self.data.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix that was quantized, which `dequantize` returns."""
        return (self.cols, self.rows) if self.columnwise else (self.rows, self.cols)

    @property
    def device(self) -> torch.device:
        return self.data.device

    def to(self, device: torch.device | str | int) -> QuantizedTensor:
        """The same bytes on another device."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"to() takes a device; for {device} values call dequantize()")
        inverse = self.inverse_global_scale
        moved = QuantizedTensor(
            self.data.to(device),
            self.scales.to(device),
            self.global_scale.to(device),
            self.layout,
            self.columnwise,
            self.rht,
            None if inverse is None else inverse.to(device),
        )
        moved._source = self._source
        return moved

    def with_layout(self, layout: str) -> QuantizedTensor:
        """The same values with the scales in `layout`. The codes are shared, not copied."""
        check_layout(layout)
        if layout == self.layout:
            return self
        converted = QuantizedTensor(
            self.data,
            from_linear(to_linear(self.scales, self.rows, self.cols, self.layout), layout),
            self.global_scale,
            layout,
            self.columnwise,
            self.rht,
            self.inverse_global_scale,
        )
        converted._source = self._source
        return converted

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_source"}

    def __repr__(self) -> str:
        return (
            f"QuantizedTensor(shape={tuple(self.shape)}, layout={self.layout!r}, "
            f"columnwise={self.columnwise}, rht={self.rht}, device='{self.device}')"
        )


def _flatten(q: QuantizedTensor) -> tuple[list[torch.Tensor], list[Any]]:
    """The context is a list of plain values, so that an exported program stores it as JSON."""
    divisor = [] if q.inverse_global_scale is None else [q.inverse_global_scale]
    return [q.data, q.scales, q.global_scale, *divisor], [q.layout, q.columnwise, q.rht]


def _flatten_with_keys(q: QuantizedTensor) -> tuple[list[tuple[Any, torch.Tensor]], list[Any]]:
    tensors, context = _flatten(q)
    keys = map(pytree.GetAttrKey, (*Parts._fields, "inverse_global_scale"))
    return list(zip(keys, tensors, strict=False)), context


def _unflatten(leaves: Iterable[Any], context: list[Any]) -> QuantizedTensor:
    """Unchecked, since torch also fills a tree with shapes, names and flags."""
    q = object.__new__(QuantizedTensor)
    q.data, q.scales, q.global_scale, *divisor = leaves
    q.inverse_global_scale = divisor[0] if divisor else None
    q.layout, q.columnwise, q.rht = context
    return q


QuantizedTensor.__module__ = "archflags_nvfp4"
pytree.register_pytree_node(
    QuantizedTensor,
    _flatten,
    _unflatten,
    serialized_type_name="archflags_nvfp4.QuantizedTensor",
    flatten_with_keys_fn=_flatten_with_keys,
)
# Each with its name, so that the end of a user's own safe_globals() block does not remove it. The
# second is the one in the first release's files.
torch.serialization.add_safe_globals(
    [
        (QuantizedTensor, "archflags_nvfp4.QuantizedTensor"),
        (QuantizedTensor, "archflags_nvfp4._tensor.QuantizedTensor"),
    ]
)


def source_of(q: QuantizedTensor) -> torch.Tensor | None:
    """The matrix that `q` was made from, turned as `q` stores it, if that wants a gradient."""
    matrix = None if q._source is None else q._source.rows(q.shape[0])
    if matrix is None:
        return None
    return (matrix.T if q.columnwise else matrix).to(q.device)


def operand(q: QuantizedTensor) -> Operand:
    return Operand(q.data, q.scales, q.global_scale, q.layout)


def from_op(
    parts: Parts,
    layout: str,
    source: Source | None = None,
    *,
    columnwise: bool = False,
    rht: bool = False,
) -> QuantizedTensor:
    """Wrap what our own op returned. For hundreds of splits, checks would outlast the kernels."""
    if torch.compiler.is_compiling():
        q = QuantizedTensor(*parts, layout, columnwise, rht)
    else:
        q = _unflatten(parts, [layout, columnwise, rht])
    if source is not None:
        q._source = source
    return q


def current_divisor(scale: torch.Tensor, divisor: torch.Tensor) -> torch.Tensor:
    """A checkpoint's `divisor`, unless `scale` has changed since. The host reads neither."""
    scale = scale.reshape(divisor.shape)
    # The margin covers the roundings of the reciprocal and of this product.
    return torch.where((scale * divisor - 1).abs() < 2**-21, divisor, scale.reciprocal())


def _check_blocks(data: torch.Tensor, scales: torch.Tensor | None, layout: str) -> None:
    check_layout(layout)
    if data.dtype != torch.uint8 or data.dim() != 2 or data.shape[1] % (BLOCK // 2) != 0:
        raise ValueError(
            f"data is {data.dtype} {tuple(data.shape)}; it must be uint8 [rows, cols / 2] "
            f"with cols a multiple of {BLOCK}"
        )
    if scales is None:
        raise ValueError(f"scales is None; layout={layout!r} needs them")
    expected = scales_shape(data.shape[0], 2 * data.shape[1], layout)
    if scales.dtype != torch.uint8 or scales.shape != expected:
        raise ValueError(
            f"scales is {scales.dtype} {tuple(scales.shape)}; for data {tuple(data.shape)} and "
            f"layout={layout!r} it must be uint8 or float8_e4m3fn {expected}"
        )
    if scales.device != data.device:
        raise ValueError(
            f"data is on {data.device} and scales on {scales.device}; move them to one device"
        )


def _check_global_scale(data: torch.Tensor, global_scale: torch.Tensor) -> None:
    if global_scale.dtype != torch.float32 or global_scale.numel() != 1:
        raise ValueError(
            f"global_scale is {global_scale.dtype} {tuple(global_scale.shape)}; it must be one "
            "float32 value, so keep shards with different global scales as separate tensors"
        )
    if global_scale.device != data.device:
        raise ValueError(
            f"data is on {data.device} and global_scale on {global_scale.device}; "
            "move them to one device"
        )
