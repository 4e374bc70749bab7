"""`Linear.weight`: a QuantizedTensor to this package, and a frozen 16-bit matrix to torch.

Making one reads nothing. Its bytes are found, and its values decoded, only when they are used.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .._format.layout import from_linear
from .._format.tensor import QuantizedTensor
from .._ops import pack
from .._ops.quantize import dequantize
from .forward import forward
from .state import Shape, State

READ_ONLY = "a Linear's NVFP4 weight is frozen; call load_state_dict(), or make a new layer"


def _refuse(*_: object) -> NoReturn:
    raise AttributeError(READ_ONLY)


def _member(name: str) -> Any:
    return property(lambda self: getattr(self._quantized(), name), _refuse)


class Weight(QuantizedTensor):
    """What the two classes below share."""

    data, scales, global_scale = _member("data"), _member("scales"), _member("global_scale")
    layout, inverse_global_scale = _member("layout"), _member("inverse_global_scale")

    def __init__(
        self, state: Callable[[], State], shape: Shape, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._state, self._shape, self._dtype, self._device = state, shape, dtype, device
        self._found: QuantizedTensor | None = None

    @property
    def rows(self) -> int:
        return self._shape[0]

    @property
    def cols(self) -> int:
        return self._shape[1]

    @property
    def shape(self) -> Any:
        return torch.Size(self._shape)

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    def _find(self) -> QuantizedTensor:
        state = self._state()
        data, scales, scale, layout = pack.plain(state.operand(), *self._shape)
        assert scales is not None
        if state.linear_scales is not None:
            scales, layout = from_linear(scales, "swizzled"), "swizzled"
        inverse = state.inverse_global_scale
        return QuantizedTensor(data, scales, scale, layout, inverse_global_scale=inverse)

    def _quantized(self) -> QuantizedTensor:
        if self._found is None:
            self._found = self._find()
        return self._found

    def _values(self, dtype: torch.dtype | None = None) -> Tensor:
        """The matrix that the layer multiplies by, with AWQ's scale and the low-rank term."""
        state, dtype = self._state(), dtype or self._dtype
        if state.pre_quant_scale is None and state.lora_a is None:
            return dequantize(self._find(), dtype)
        values = dequantize(self._find(), torch.float32)
        if state.lora_a is not None and state.lora_b is not None:
            values = values + state.lora_b.float() @ state.lora_a.float()
        if state.pre_quant_scale is not None:
            values = values * state.pre_quant_scale.flatten()
        return values.to(dtype)

    def with_layout(self, layout: str) -> QuantizedTensor:
        return self._quantized().with_layout(layout)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """With a device alone, the same weight there. Otherwise as a tensor's, so decoded."""
        target = [*args, *kwargs.values()]
        if len(target) != 1 or not isinstance(target[0], (str, int, torch.device)):
            return self._values().to(*args, **kwargs)
        state = self._state().with_swizzled_scales(self._shape).to(torch.device(target[0]))
        return weight(lambda: state, self._shape, self._dtype, state.data.device)


def _is_product(func: Any, args: Any) -> bool:
    """Whether a call is `F.linear(x, weight)`, which need not decode the weight."""
    if func is not torch.nn.functional.linear or len(args) < 2 or isinstance(args[0], Weight):
        return False
    return isinstance(args[1], Weight) and args[0].dtype == args[1].dtype


def _product(x: Tensor, w: Weight, bias: Tensor | None = None) -> Tensor:
    return forward(x, w._state(), w._shape, bias)


_METADATA = ("dim", "element_size", "is_floating_point", "ndim", "numel", "requires_grad", "size")


class _Traced(Weight):
    """While torch traces. A tracer follows a plain object's code, but not a tensor subclass's."""

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        if name in _METADATA:
            return getattr(torch.empty(self._shape, dtype=self._dtype, device="meta"), name)
        return getattr(self._values(), name)

    @property
    def is_cuda(self) -> bool:
        return self._device.type == "cuda"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_product(func, args):
            return _product(*args, **kwargs or {})
        args, kwargs = tree_map_only(cls, lambda w: w._values(), (args, kwargs or {}))
        return func(*args, **kwargs)


class _ReadOnly(Tensor):
    """Decoded values, or a view of them. A write would be lost, so it raises."""

    _decoded: Tensor

    def _values(self) -> Tensor:
        return self._decoded

    @staticmethod
    def _of(values: Tensor) -> _ReadOnly:
        view = Tensor._make_wrapper_subclass(
            _ReadOnly,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=values.device,
        )
        view._decoded = values
        return view

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._values())

    def tolist(self) -> list[Any]:
        return self._values().tolist()

    # That it has one also keeps torch's transformer layers off their fused paths.
    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_product(func, args):
            return _product(*args, **kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        formal = func._schema.arguments
        given = dict(zip((each.name for each in formal), args, strict=False)) | (kwargs or {})
        written = [given.get(a.name) for a in formal if a.alias_info and a.alias_info.is_write]
        if any(isinstance(leaf, _ReadOnly) for leaf in tree_leaves(written)):
            raise RuntimeError(READ_ONLY)
        is_view = func.is_view and isinstance(args[0], _ReadOnly)
        args, kwargs = tree_map_only(_ReadOnly, lambda t: t._values(), (args, kwargs or {}))
        result = func(*args, **kwargs)
        return tree_map_only(Tensor, _ReadOnly._of, result) if is_view else result


class WeightTensor(Weight, _ReadOnly):  # type: ignore[misc, override]
    def __new__(cls, *args: Any, **fields: Any) -> Any:
        if fields:  # from dataclasses.replace
            return QuantizedTensor(**fields)
        _, shape, dtype, device = args
        return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)

    def _quantized(self) -> QuantizedTensor:
        # What is a copy becomes an inference tensor, so that a write raises instead of being lost.
        with torch.inference_mode():
            return super()._quantized()

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIELDS or (name == "requires_grad" and value):
            _refuse()
        super().__setattr__(name, value)

    def requires_grad_(self, mode: bool = True) -> WeightTensor:
        self.requires_grad = mode
        return self

    def __reduce_ex__(self, protocol: object) -> Any:
        q = self._find()
        return QuantizedTensor, tuple(getattr(q, name) for name in _FIELDS)

    def __deepcopy__(self, memo: dict[int, Any]) -> QuantizedTensor:
        return copy.deepcopy(self._find(), memo)


_FIELDS = [field.name for field in dataclasses.fields(QuantizedTensor)]


def weight(
    state: Callable[[], State], shape: Shape, dtype: torch.dtype, device: torch.device
) -> Weight:
    kind = _Traced if torch.compiler.is_compiling() else WeightTensor
    return kind(state, shape, dtype, device)
