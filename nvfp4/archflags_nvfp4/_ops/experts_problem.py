"""The arguments of the op `experts`, by name, in the manner of matmul_problems.py."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from .._abi.experts import Activation
from .calls import DTYPES
from .matmul_problems import check_device, check_dtype
from .stack import Stack

ACTIVATIONS = {each.name.lower(): each for each in Activation}
_ID_TYPES = (torch.int32, torch.int64)


def check_activation(activation: object) -> None:
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise ValueError(
            f"activation is {activation!r}; use one of {', '.join(map(repr, ACTIVATIONS))}"
        )


def check_inputs(
    x: Tensor, ids: Tensor, weights: Tensor, hidden: int, device: torch.device
) -> None:
    check_dtype("x", x.dtype)
    shape, routed = tuple(x.shape), tuple(ids.shape)
    if shape[-1:] != (hidden,):
        raise ValueError(f"x is {shape}; its last dimension must be the hidden size, {hidden}")
    if not routed or routed[:-1] != shape[:-1] or weights.shape != routed:
        raise ValueError(
            f"x is {shape}, topk_ids is {routed} and topk_weights is {tuple(weights.shape)}; for "
            "x [..., hidden], both must be [..., top]"
        )
    if ids.dtype not in _ID_TYPES or weights.dtype not in DTYPES:
        raise ValueError(
            f"topk_ids is {ids.dtype} and topk_weights is {weights.dtype}; use int32 or int64 "
            "for the ids, and bf16, fp16 or fp32 for the weights"
        )
    if not x.device == ids.device == weights.device == device:
        raise ValueError(
            f"x, topk_ids and topk_weights are on {x.device}, {ids.device} and {weights.device}, "
            f"and the experts are on {device}; move them to one device"
        )


class Layer(NamedTuple):
    """All that stays the same from call to call."""

    gate_up: Stack
    down: Stack
    activation: str = "silu"
    quantize_input: bool = False
    input_scales: Tensor | None = None  # [experts, 2], as in experts.h
    input_scales_divide: bool = False

    @property
    def experts(self) -> int:
        return self.down.global_scales.shape[0]

    @property
    def hidden(self) -> int:
        return self.down.rows

    @property
    def device(self) -> torch.device:
        return self.down.data.device

    def flat(self) -> tuple[Any, ...]:
        gate_up, down, *settings = self  # torch 2.8 cannot trace a slice of a named tuple
        return gate_up.data, gate_up.scales, gate_up.global_scales, *down, *settings

    @classmethod
    def from_flat(cls, *flat: Any) -> Layer:
        down = Stack(*flat[3:9])
        data, scales, global_scales = flat[:3]
        gate_up = Stack(data, scales, global_scales, down.layout, down.cols, down.rows)
        return cls(gate_up, down, *flat[9:])

    def check(self) -> None:
        check_activation(self.activation)
        if self.gate_up.matrices not in (1, 2) or self.down.matrices != 1:
            raise ValueError("an expert has one global scale for each of gate, up and down")
        self.gate_up.check("gate_up", self.experts)
        self.down.check("down", self.experts)
        check_device("gate_up", self.gate_up.data, self.device)
        scales = self.input_scales
        if scales is not None:
            check_device("input_scales", scales, self.device)
            if (scales.dtype, scales.shape) != (torch.float32, (self.experts, 2)):
                raise ValueError(
                    f"input_scales is {scales.dtype} {tuple(scales.shape)}; it must be "
                    f"torch.float32 {(self.experts, 2)}"
                )


ARGUMENTS = (
    "Tensor x, Tensor topk_ids, Tensor topk_weights, "
    "Tensor gate_up, Tensor? gate_up_scales, Tensor gate_up_global_scales, "
    "Tensor down, Tensor? down_scales, Tensor down_global_scales, "
    "str layout, SymInt hidden, SymInt inner, str activation, bool quantize_input, "
    "Tensor? input_scales, bool input_scales_divide, str? variant"
)


@dataclass(slots=True)
class Experts:
    SCHEMA: ClassVar = f"experts({ARGUMENTS}) -> Tensor"

    x: Tensor
    ids: Tensor
    weights: Tensor
    layer: Layer
    variant: str | None = None

    def flat(self) -> tuple[Any, ...]:
        return self.x, self.ids, self.weights, *self.layer.flat(), self.variant

    @classmethod
    def from_flat(cls, *flat: Any) -> Experts:
        x, ids, weights, *layer, variant = flat
        return cls(x, ids, weights, Layer.from_flat(*layer), variant)

    def new_output(self) -> Tensor:
        x = self.x
        check_inputs(x, self.ids, self.weights, self.layer.hidden, self.layer.device)
        return torch.empty(*x.shape, dtype=x.dtype, device=x.device)

    def check_operands(self) -> None:
        self.layer.check()
