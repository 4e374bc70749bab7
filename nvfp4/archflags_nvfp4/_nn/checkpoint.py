"""Layers in the state dicts that ModelOpt and compressed-tensors write."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from .._arguments import check_tensor
from .._format.constants import BLOCK, NAN_SCALE
from .._format.tensor import QuantizedTensor, current_divisor


@dataclass(frozen=True)
class _Convention:
    codes: str
    global_scale: str
    input_scale: str
    divides: bool  # it stores the reciprocals of both scales


_CONVENTIONS = {
    "modelopt": _Convention("weight", "weight_scale_2", "input_scale", divides=False),
    "compressed-tensors": _Convention(
        "weight_packed", "weight_global_scale", "input_global_scale", divides=True
    ),
}
_BLOCK_SCALES = "weight_scale"
# Tensors that change what a layer computes, so that ignoring them would give wrong results.
_UNSUPPORTED = (
    "pre_quant_scale",
    "input_quantizer._pre_quant_scale",
    "weight_zero_point",
    "weight_g_idx",
)
_CODE_TYPES = (torch.uint8, torch.float4_e2m1fn_x2)


@dataclass(eq=False)
class CheckpointLayer:
    """One linear layer of a checkpoint.

    Attributes:
        weight: `[out_features, in_features]`.
        input_scale: the activations' global scale; their amax is 2688 times it.
        inverse_input_scale: its reciprocal as the checkpoint stored it, to write back unchanged.
        convention: "modelopt" or "compressed-tensors"; what `write_layer` uses by default.
    """

    weight: QuantizedTensor
    bias: torch.Tensor | None = None
    input_scale: torch.Tensor | None = None
    inverse_input_scale: torch.Tensor | None = None
    convention: str = "modelopt"

    def __post_init__(self) -> None:
        if not isinstance(self.weight, QuantizedTensor):
            raise TypeError(
                f"weight is a {type(self.weight).__name__}; pass the result of quantize()"
            )
        for name in "bias", "input_scale", "inverse_input_scale":
            check_tensor(name, getattr(self, name), optional=True)


# torch.load's list of allowed classes goes by this name, which stored pickles hold.
CheckpointLayer.__module__ = "archflags_nvfp4._checkpoint"


def _check_state_dict(state_dict: object) -> None:
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"state_dict is a {type(state_dict).__name__}; pass tensors by name, as "
            "safetensors.torch.load_file(path) or model.state_dict() gives them"
        )


def _dotted(prefix: str) -> str:
    return prefix if not prefix or prefix.endswith(".") else prefix + "."


def _spelled(convention: str) -> str:
    name = str(convention).strip().lower().replace("_", "-")
    if name not in _CONVENTIONS:
        raise ValueError(f"convention is {convention!r}; use 'modelopt' or 'compressed-tensors'")
    return name


def _conventions_at(state_dict: Mapping[str, torch.Tensor], prefix: str) -> list[str]:
    """Other formats use the same names, but have neither byte codes nor a global scale."""
    found = []
    for name, keys in _CONVENTIONS.items():
        codes = state_dict.get(prefix + keys.codes)
        has_codes = isinstance(codes, torch.Tensor) and codes.dtype in _CODE_TYPES
        if has_codes or prefix + keys.global_scale in state_dict:
            found.append(name)
    return found


def _layer_names(state_dict: Mapping[str, torch.Tensor]) -> list[str]:
    modules = dict.fromkeys(str(name).rpartition(".")[0] for name in state_dict)
    return [module for module in modules if _conventions_at(state_dict, _dotted(module))]


def _detect(state_dict: Mapping[str, torch.Tensor], prefix: str) -> str:
    found = _conventions_at(state_dict, prefix)
    if not found:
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
    if len(found) > 1:
        raise ValueError(
            f"the layer at {prefix!r} mixes the names of ModelOpt (weight, weight_scale_2) and "
            "compressed-tensors (weight_packed, weight_global_scale); state its convention="
        )
    return found[0]


def _checked_scale(name: str, scale: torch.Tensor) -> torch.Tensor:
    """One finite, positive fp32 value."""
    check_tensor(name, scale)
    if scale.is_meta:
        return scale
    if not scale.is_floating_point() or scale.numel() == 0:
        raise ValueError(f"{name} is {scale.dtype} {tuple(scale.shape)}; it must be one float")
    scale = scale.detach().float()
    values = scale.flatten()
    shown = ", ".join(f"{value:.9g}" for value in values[:4].tolist())
    if not (values.isfinite() & (values > 0)).all():
        raise ValueError(
            f"{name} is {shown}; a scale must be finite and above zero, so calibrate or "
            "quantize this layer again"
        )
    if (values != values[0]).any():
        raise ValueError(
            f"{name} holds {len(values)} different scales ({shown}); a layer has one, so split "
            "the fused weight and read each shard with its own scale"
        )
    return scale if len(values) == 1 else values[:1].clone()


def _reciprocal(name: str, scale: torch.Tensor) -> torch.Tensor:
    return _checked_scale(f"the reciprocal of {name}", scale.reciprocal())


def _checked_block_scales(name: str, scales: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
    """The bits of one e4m3 scale per block. A block of zeros may have the scale zero."""
    expected = (codes.shape[0], 2 * codes.shape[1] // BLOCK)
    if scales.shape != expected:
        raise ValueError(
            f"{name} is {tuple(scales.shape)}; NVFP4 has one row-major scale for each {BLOCK} "
            f"values, so it must be {expected}"
        )
    scales = scales.detach()
    if scales.dtype not in (torch.uint8, torch.float8_e4m3fn):
        if not scales.is_floating_point():
            raise ValueError(f"{name} is {scales.dtype}; view its bytes as torch.float8_e4m3fn")
        # A model that was cast as a whole holds the same values in a wider type.
        narrow = scales.to(torch.float8_e4m3fn)
        if not scales.is_meta and not torch.equal(narrow.float(), scales.float()):
            raise ValueError(f"{name} is {scales.dtype} and holds values that e4m3 does not have")
        scales = narrow
    bits = scales.view(torch.uint8)
    if bits.numel() and not bits.is_meta:
        largest = int(bits.max())
        if largest >= NAN_SCALE:
            raise ValueError(f"{name} holds NaN or negative scales; quantize this layer again")
        if largest == 0 and (codes & 0x77).any():
            raise ValueError(f"{name} is all zero, but the codes are not; quantize the layer again")
    return bits


def read_layer(
    state_dict: Mapping[str, torch.Tensor], prefix: str = "", convention: str | None = None
) -> CheckpointLayer:
    """The layer whose tensors' names start with `prefix`. It shares their memory."""
    _check_state_dict(state_dict)
    prefix = _dotted(prefix)
    convention = _detect(state_dict, prefix) if convention is None else _spelled(convention)
    keys = _CONVENTIONS[convention]
    required = weight_names(prefix, convention, has_input_scale=False)
    if missing := [name for name in required if name not in state_dict]:
        raise ValueError(
            f"the state dict lacks {' and '.join(missing)}, which a {convention} NVFP4 layer "
            "needs; if the checkpoint has several files, merge them first"
        )
    for name in required:
        check_tensor(name, state_dict[name])
    for name in (prefix + key for key in _UNSUPPORTED):
        if name in state_dict and state_dict[name].float().any():
            raise ValueError(f"{name} is not supported; export the layer as plain NVFP4")

    def scale_pair(name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
        stored = _checked_scale(name, state_dict[name]).to(codes.device)
        return (_reciprocal(name, stored).reshape(()), stored) if keys.divides else (stored, None)

    codes = state_dict[required[0]].detach()
    if codes.dtype not in _CODE_TYPES or codes.dim() != 2 or 2 * codes.shape[1] % BLOCK != 0:
        raise ValueError(
            f"{required[0]} is {codes.dtype} {tuple(codes.shape)}; NVFP4 codes are uint8 "
            f"[out_features, in_features / 2], with in_features a multiple of {BLOCK}"
        )
    codes = codes.view(torch.uint8)
    scales = _checked_block_scales(required[1], state_dict[required[1]], codes)
    global_scale, inverse = scale_pair(required[2])
    weight = QuantizedTensor(codes, scales, global_scale, "linear", inverse_global_scale=inverse)
    layer = CheckpointLayer(weight, state_dict.get(prefix + "bias"), convention=convention)
    if layer.bias is not None and layer.bias.shape != (weight.rows,):
        raise ValueError(f"{prefix}bias is {tuple(layer.bias.shape)}; it must be ({weight.rows},)")
    if prefix + keys.input_scale in state_dict:
        layer.input_scale, layer.inverse_input_scale = scale_pair(prefix + keys.input_scale)
    return layer


def read_checkpoint(
    state_dict: Mapping[str, torch.Tensor], convention: str | None = None
) -> dict[str, CheckpointLayer]:
    """Every NVFP4 layer, by module name. Float and FP8 layers are left alone."""
    _check_state_dict(state_dict)
    stacked = tuple(f"_{keys.global_scale}" for keys in _CONVENTIONS.values())
    for name, value in state_dict.items():
        if str(name).endswith(stacked):
            raise ValueError(
                f"{name} belongs to experts that are stacked in one tensor; make a "
                "QuantizedTensor of each expert's slice, and leave these keys out"
            )
        if isinstance(value, Mapping) and _layer_names(value):
            raise ValueError(f"the layers are nested; pass state_dict[{name!r}]")
    return {name: read_layer(state_dict, name, convention) for name in _layer_names(state_dict)}


def weight_names(prefix: str, convention: str, has_input_scale: bool) -> list[str]:
    """The names that `write_layer` gives, but for the bias."""
    keys = _CONVENTIONS[_spelled(convention)]
    optional = [keys.input_scale] if has_input_scale else []
    return [prefix + key for key in (keys.codes, _BLOCK_SCALES, keys.global_scale, *optional)]


def _own_memory(tensor: torch.Tensor) -> torch.Tensor:
    """safetensors refuses views of a larger buffer, and torch.save would store all of it."""
    if tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes:
        return tensor.detach()
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def write_layer(
    layer: CheckpointLayer | QuantizedTensor, prefix: str = "", convention: str | None = None
) -> dict[str, torch.Tensor]:
    """The state dict entries of a layer or a bare weight. Loaded scales come back unchanged."""
    if isinstance(layer, QuantizedTensor):
        layer = CheckpointLayer(layer)
    if not isinstance(layer, CheckpointLayer):
        raise TypeError(
            f"layer is a {type(layer).__name__}; pass the result of quantize() or read_layer(), "
            "or call state_dict() on a Linear"
        )
    prefix = _dotted(prefix)
    keys = _CONVENTIONS[_spelled(layer.convention if convention is None else convention)]
    if layer.weight.rht or layer.weight.columnwise:
        raise ValueError(
            f"{prefix}{keys.codes} is columnwise or carries the Hadamard transform, which a "
            "checkpoint cannot record; quantize it without columnwise= and rht="
        )

    def stored(key: str, scale: torch.Tensor, inverse: torch.Tensor | None) -> torch.Tensor:
        scale = _checked_scale(prefix + key, scale)
        if not keys.divides:
            return scale
        if inverse is None:
            return _reciprocal(prefix + key, scale).reshape(1)
        return current_divisor(scale, inverse)

    weight = layer.weight.with_layout("linear")
    scales = _checked_block_scales(prefix + _BLOCK_SCALES, weight.scales, weight.data)
    entries = {
        keys.codes: weight.data,
        _BLOCK_SCALES: scales.view(torch.float8_e4m3fn),
        keys.global_scale: stored(
            keys.global_scale, weight.global_scale, weight.inverse_global_scale
        ),
    }
    if layer.input_scale is not None:
        entries[keys.input_scale] = stored(
            keys.input_scale, layer.input_scale, layer.inverse_input_scale
        )
    if layer.bias is not None:
        entries["bias"] = layer.bias
    return {prefix + key: _own_memory(tensor) for key, tensor in entries.items()}
