"""The tensors that a layer computes with, and the forms that they take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._format.constants import NAN_SCALE
from .._format.layout import from_linear, to_linear
from .._format.tensor import Operand, current_divisor
from .._ops import pack
from .conventions import BLOCK_SCALES, TERMS, Convention

Shape = tuple[int, int]  # out_features, in_features


def _stored(
    scale: Tensor | None, inverse: Tensor | None, divides: bool
) -> tuple[Tensor | None, Tensor | None]:
    """A scale and its inverse, of which only the one that a convention stores is left."""
    if divides and scale is not None:
        return None, scale.reciprocal().reshape(1) if inverse is None else current_divisor(
            scale, inverse
        )
    if not divides and scale is None and inverse is not None:
        return inverse.reciprocal().reshape(()), None
    return (None, inverse) if divides else (scale, None)


class State(NamedTuple):
    """Each field is a buffer of `Linear`, with an underscore before it; pickles hold those names.

    In the plain form, which a CPU keeps, the tensors are those of the checkpoint, and nothing is
    derived from them. So writing into them gives the layer that was written.
    """

    data: Tensor
    scales: Tensor | None = None  # swizzled
    linear_scales: Tensor | None = None  # row-major; with neither kind, `data` is packed
    global_scale: Tensor | None = None
    inverse_global_scale: Tensor | None = None
    input_scale: Tensor | None = None
    inverse_input_scale: Tensor | None = None
    pre_quant_scale: Tensor | None = None
    lora_a: Tensor | None = None
    lora_b: Tensor | None = None

    @property
    def is_plain(self) -> bool:
        return self.linear_scales is not None

    def operand(self) -> Operand:
        scale = self.global_scale
        if scale is None:
            assert self.inverse_global_scale is not None
            scale = self.inverse_global_scale.reciprocal().reshape(())
        if self.linear_scales is not None:
            return Operand(self.data, self.linear_scales, scale, "linear")
        layout = pack.LAYOUT if self.scales is None else "swizzled"
        return Operand(self.data, self.scales, scale, layout)

    def replace(self, changes: Mapping[str, Any]) -> State:
        return self._replace(**changes)

    def to(self, device: torch.device) -> State:
        tensors: list[Any] = [None if tensor is None else tensor.to(device) for tensor in self]
        return State(*tensors)

    def with_linear_scales(self, shape: Shape) -> State:
        if self.linear_scales is not None:
            return self
        w = pack.plain(self.operand(), *shape)
        assert w.scales is not None
        scales = to_linear(w.scales, *shape, w.layout)
        return self._replace(data=w.data, scales=None, linear_scales=scales)

    def with_swizzled_scales(self, shape: Shape) -> State:
        if self.scales is not None:
            return self
        state = self.with_linear_scales(shape)
        assert state.linear_scales is not None
        return state._replace(
            scales=from_linear(state.linear_scales, "swizzled"), linear_scales=None
        )

    def with_scales_of(self, convention: Convention) -> State:
        divides = convention.divides
        scale, inverse = _stored(self.global_scale, self.inverse_global_scale, divides)
        if not divides and self.global_scale is not None:
            inverse = self.inverse_global_scale  # no kernel reads it, but dequantize() does
        of_input = _stored(self.input_scale, self.inverse_input_scale, divides)
        return self._replace(
            global_scale=scale,
            inverse_global_scale=inverse,
            input_scale=of_input[0],
            inverse_input_scale=of_input[1],
        )

    def plain(self, shape: Shape, convention: Convention) -> State:
        return self.with_linear_scales(shape).with_scales_of(convention)

    def prepared(self, shape: Shape, convention: Convention, quantize_input: bool) -> State:
        """The form to keep. A GPU's is the one that its kernels read fastest."""
        state, device = self.with_scales_of(convention), self.data.device
        # A model that is assigned shard by shard is partly on the meta device until the last.
        if not is_gpu(device) or any(t is not None and t.device != device for t in self):
            return state.with_linear_scales(shape)
        w = state.operand()
        state = state._replace(global_scale=w.global_scale)
        if quantize_input or not pack.can_pack(device):
            return state.with_swizzled_scales(shape)
        data = w.data if w.is_packed else pack.pack(w).data
        return state._replace(data=data, scales=None, linear_scales=None)

    def updated(self, parts: Mapping[str, Tensor | None], shape: Shape) -> State:
        """With any of the parts that a `Reader` gives in place of its own."""
        codes, scales = "data" in parts, "linear_scales" in parts
        state = self.with_linear_scales(shape) if codes != scales else self
        if codes and not scales:
            # Packing hands a scale's sign to its codes, and scales not yet loaded may be anything.
            assert state.linear_scales is not None
            state = state._replace(linear_scales=state.linear_scales & NAN_SCALE)
        return state.replace({**parts, "scales": None} if scales else parts)

    def fields_by_key(self, convention: Convention) -> dict[str, str]:
        """The keys of the state dict, each with the field that holds it in the plain form."""
        inverse = "inverse_" if convention.divides else ""
        fields = {
            convention.codes: "data",
            BLOCK_SCALES: "linear_scales",
            convention.global_scale: f"{inverse}global_scale",
        }
        if self.input_scale is not None or self.inverse_input_scale is not None:
            fields[convention.input_scale] = f"{inverse}input_scale"
        return fields | {keys[0]: f for f, keys in TERMS.items() if getattr(self, f) is not None}

    def entries(self, shape: Shape, convention: Convention) -> dict[str, Tensor]:
        """The state dict, by key. It shares all that is already in the plain form."""
        state = self.plain(shape, convention)
        entries = {key: getattr(state, f) for key, f in state.fields_by_key(convention).items()}
        return entries | {BLOCK_SCALES: entries[BLOCK_SCALES].view(torch.float8_e4m3fn)}


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


BUFFERS = tuple(f"_{field}" for field in State._fields)
