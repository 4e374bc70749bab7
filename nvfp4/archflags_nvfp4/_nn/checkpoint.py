"""Layers in the state dicts that NVFP4's producers write.

A tensor that changes what a layer computes is applied or refused, never passed over.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._arguments import check_tensor
from .._format.tensor import QuantizedTensor, operand
from . import conventions, parts
from .conventions import BLOCK_SCALES, TERMS, Convention
from .state import State


@dataclass(eq=False)
class CheckpointLayer:
    """One linear layer: `s @ weight.T + s @ lora_a.T @ lora_b.T + bias`, `s = x * pre_quant_scale`.

    Attributes:
        weight: `[out_features, in_features]`.
        input_scale: the activations' global scale; their amax is 2688 times it.
        inverse_input_scale: its reciprocal as the checkpoint stored it, to write back unchanged.
        convention: "modelopt" or "compressed-tensors"; what `write_layer` uses by default.
        pre_quant_scale: `[in_features]`, as AWQ has it.
        lora_a, lora_b: `[rank, in_features]` and `[out_features, rank]`, as SVDQuant has them.
    """

    weight: QuantizedTensor
    bias: Tensor | None = None
    input_scale: Tensor | None = None
    inverse_input_scale: Tensor | None = None
    convention: str = "modelopt"
    pre_quant_scale: Tensor | None = None
    lora_a: Tensor | None = None
    lora_b: Tensor | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.weight, QuantizedTensor):
            raise TypeError(
                f"weight is a {type(self.weight).__name__}; pass the result of quantize()"
            )
        for name in "bias", "input_scale", "inverse_input_scale", *TERMS:
            check_tensor(name, getattr(self, name), optional=True)


# torch.load's list of allowed classes goes by this name, which stored pickles hold.
CheckpointLayer.__module__ = "archflags_nvfp4._checkpoint"


def check_low_rank(lora_a: Tensor | None, lora_b: Tensor | None, prefix: str = "") -> None:
    if (None if lora_a is None else len(lora_a)) != (None if lora_b is None else lora_b.shape[1]):
        a, b = ("missing" if t is None else tuple(t.shape) for t in (lora_a, lora_b))
        raise ValueError(
            f"{prefix}{TERMS['lora_a'][0]} is {a} and {prefix}{TERMS['lora_b'][0]} is {b}; a "
            "low-rank term needs both, with one rank"
        )


def state_of(layer: CheckpointLayer) -> State:
    """All but the bias. It shares the layer's memory."""
    w = layer.weight
    operand(w).check()
    terms = {field: getattr(layer, field) for field in TERMS}
    for field, tensor in terms.items():
        if tensor is not None:
            parts.check_term(field, field, tensor, (w.rows, w.cols))
    check_low_rank(layer.lora_a, layer.lora_b)
    scale = None if layer.input_scale is None else layer.input_scale.float()
    return State(
        data=w.data,
        scales=w.scales if w.layout == "swizzled" else None,
        linear_scales=w.scales if w.layout == "linear" else None,
        global_scale=w.global_scale,
        inverse_global_scale=w.inverse_global_scale,
        input_scale=scale,
        inverse_input_scale=None if scale is None else layer.inverse_input_scale,
        **terms,
    )


def layer_of(state: State, bias: Tensor | None, convention: Convention) -> CheckpointLayer:
    w = state.operand()
    assert w.scales is not None
    weight = QuantizedTensor(
        w.data, w.scales, w.global_scale, w.layout, inverse_global_scale=state.inverse_global_scale
    )
    return CheckpointLayer(
        weight,
        bias,
        input_scale=state.with_scales_of(conventions.MODELOPT).input_scale,
        inverse_input_scale=state.inverse_input_scale,
        convention=convention.name,
        **{field: getattr(state, field) for field in TERMS},
    )


def _dotted(prefix: str) -> str:
    return prefix if not prefix or prefix.endswith(".") else prefix + "."


def _layer_names(state_dict: Mapping[str, Tensor]) -> list[str]:
    modules = dict.fromkeys(str(name).rpartition(".")[0] for name in state_dict)
    return [module for module in modules if conventions.found_in(state_dict, _dotted(module))]


def under(
    state_dict: Mapping[str, Tensor], prefixes: Iterable[str]
) -> dict[str, dict[str, Tensor]]:
    """The tensors under each prefix, by key, from one pass over the names."""
    groups: dict[str, dict[str, Tensor]] = {prefix: {} for prefix in prefixes}
    for name in filter(lambda name: isinstance(name, str), state_dict):
        prefix = ""
        for word in name.split("."):
            if prefix in groups:
                groups[prefix][name[len(prefix) :]] = state_dict[name]
            prefix += word + "."
    return groups


def warn_of_uncalibrated(names: Sequence[str], stacklevel: int) -> None:
    if names:
        more = f" and {len(names) - 1} more activation scales are" if names[1:] else " is"
        warnings.warn(
            f"{names[0]}{more} zero, infinite or subnormal, as where calibration reached no "
            "expert; the weights are read, and quantize_input will measure each input instead",
            stacklevel=stacklevel + 1,
        )


def _read(
    tensors: dict[str, Tensor], prefix: str, stated: Convention | None, uncalibrated: list[str]
) -> CheckpointLayer:
    keys = stated or conventions.detect(tensors, prefix, conventions.MODELOPT)
    required = keys.codes, BLOCK_SCALES, keys.global_scale
    if missing := [prefix + key for key in required if key not in tensors]:
        raise ValueError(
            f"the state dict lacks {' and '.join(missing)}, which a {keys.name} NVFP4 layer "
            "needs; if the checkpoint has several files, merge them first"
        )
    # To state a convention is to choose between two weights that lie side by side.
    known = conventions.APPLIED - (set() if stated else conventions.WEIGHT_KEYS - {*required})
    for key, tensor in tensors.items():
        check_tensor(prefix + key, tensor, optional=key == "bias")
        if key not in known and key != "bias" and not conventions.is_harmless(prefix, key, tensor):
            raise conventions.unsupported(prefix + key)

    codes, bias = tensors[keys.codes], tensors.get("bias")
    shape = parts.shape_of(prefix + keys.codes, codes)
    reader = parts.Reader(tensors, prefix, keys, shape)
    state = State(codes).replace(reader.parts()).to(codes.device)
    check_low_rank(state.lora_a, state.lora_b, prefix)
    if bias is not None and bias.shape != shape[:1]:
        raise ValueError(f"{prefix}bias is {tuple(bias.shape)}; it must be {shape[:1]}")
    uncalibrated += reader.uncalibrated
    return layer_of(state, bias, keys)


def _read_all(
    state_dict: Mapping[str, Tensor],
    names: Sequence[str],
    convention: str | None,
    metadata: Mapping[str, str] | None,
) -> dict[str, CheckpointLayer]:
    if convention is None:
        stated = conventions.from_metadata(metadata)
    else:
        stated = conventions.named(convention, conventions.READ)
    conventions.check_no_rotation(state_dict)
    groups = under(state_dict, map(_dotted, names))
    uncalibrated: list[str] = []
    layers = {
        name: _read(groups[_dotted(name)], _dotted(name), stated, uncalibrated) for name in names
    }
    warn_of_uncalibrated(uncalibrated, stacklevel=3)
    return layers


def _check_state_dict(state_dict: object) -> None:
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"state_dict is a {type(state_dict).__name__}; pass tensors by name, as "
            "safetensors.torch.load_file(path) or model.state_dict() gives them"
        )


def read_layer(
    state_dict: Mapping[str, Tensor],
    prefix: str = "",
    convention: str | None = None,
    *,
    metadata: Mapping[str, str] | None = None,
) -> CheckpointLayer:
    """The layer whose tensors' names start with `prefix`. It shares their memory where it can.

    `metadata` is the header of the safetensors file, where some ComfyUI files say what they are.
    """
    _check_state_dict(state_dict)
    prefix = _dotted(prefix)
    if convention is None and not conventions.found_in(state_dict, prefix):
        others = _layer_names(state_dict)
        fix = (
            f"pass read_layer() a prefix such as {others[0]!r}"
            if others
            else "quantize() makes one from a float weight"
        )
        raise ValueError(
            f"there is no NVFP4 layer at {prefix!r}: it needs a uint8 {prefix}weight (ModelOpt) "
            f"or {prefix}weight_packed (compressed-tensors); {fix}"
        )
    return _read_all(state_dict, [prefix], convention, metadata)[prefix]


def read_checkpoint(
    state_dict: Mapping[str, Tensor],
    convention: str | None = None,
    *,
    metadata: Mapping[str, str] | None = None,
) -> dict[str, CheckpointLayer]:
    """Every NVFP4 layer, by module name. Float and FP8 layers are left alone."""
    _check_state_dict(state_dict)
    stacked = tuple(f"_{keys.global_scale}" for keys in conventions.WRITTEN.values())
    for name, value in state_dict.items():
        if str(name).endswith(stacked):
            raise ValueError(
                f"{name} belongs to experts that are stacked in one tensor; make a "
                "QuantizedTensor with layout='linear' of each expert's slice, and leave these "
                "keys out"
            )
        if isinstance(value, Mapping) and _layer_names(value):
            raise ValueError(f"the layers are nested; pass state_dict[{name!r}]")
    return _read_all(state_dict, _layer_names(state_dict), convention, metadata)


def _own_memory(tensor: Tensor) -> Tensor:
    """safetensors refuses views of a larger buffer, and torch.save would store all of it."""
    if tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes:
        return tensor.detach()
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def write_layer(
    layer: CheckpointLayer | QuantizedTensor, prefix: str = "", convention: str | None = None
) -> dict[str, Tensor]:
    """The state dict entries of a layer or a bare weight. Loaded scales come back unchanged."""
    if isinstance(layer, QuantizedTensor):
        layer = CheckpointLayer(layer)
    if not isinstance(layer, CheckpointLayer):
        raise TypeError(
            f"layer is a {type(layer).__name__}; pass the result of quantize() or read_layer(), "
            "or call state_dict() on a Linear"
        )
    prefix, w = _dotted(prefix), layer.weight
    name = layer.convention if convention is None else convention
    keys = conventions.named(name, conventions.WRITTEN)
    if w.rht or w.columnwise:
        raise ValueError(
            f"{prefix}{keys.codes} is columnwise or carries the Hadamard transform, which a "
            "checkpoint cannot record; quantize it without columnwise= and rht="
        )
    state = state_of(layer)
    parts.checked_scale(prefix + keys.global_scale, w.global_scale)
    if layer.input_scale is not None:
        scale = parts.checked_scale(prefix + keys.input_scale, layer.input_scale)
        state = state._replace(input_scale=scale)
    entries = state.entries((w.rows, w.cols), keys)
    parts.check_block_scales(prefix + BLOCK_SCALES, entries[BLOCK_SCALES].view(torch.uint8), w.data)
    for key in {keys.global_scale, keys.input_scale} & entries.keys():
        parts.checked_scale(prefix + key, entries[key])  # a reciprocal may overflow
    if layer.bias is not None:
        entries["bias"] = layer.bias
    return {prefix + key: _own_memory(tensor) for key, tensor in entries.items()}
