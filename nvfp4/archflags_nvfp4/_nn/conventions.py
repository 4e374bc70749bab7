"""How each producer names and arranges a layer's tensors, and which others may lie beside them.

A `key` is a tensor's name without its layer's prefix.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._format.constants import BLOCK


@dataclass(frozen=True)
class Convention:
    name: str  # of the convention that a layer is written back in
    codes: str
    global_scale: str
    input_scale: str
    divides: bool = False  # it stores the reciprocals of both scales
    swizzled: bool = False
    high_nibble_first: bool = False


MODELOPT = Convention("modelopt", "weight", "weight_scale_2", "input_scale")
COMPRESSED_TENSORS = Convention(
    "compressed-tensors", "weight_packed", "weight_global_scale", "input_global_scale", divides=True
)
COMFYUI = replace(MODELOPT, swizzled=True, high_nibble_first=True)
WRITTEN = {each.name: each for each in (MODELOPT, COMPRESSED_TENSORS)}
READ = WRITTEN | {"modelopt-swizzled": replace(MODELOPT, swizzled=True), "comfyui": COMFYUI}

CODE_TYPES = (torch.uint8, torch.float4_e2m1fn_x2)
BLOCK_SCALES = "weight_scale"
COMFY_MARK = "comfy_quant"
# In any convention, with whether each is a divisor. The last is Quark's.
INPUT_SCALES = {"input_scale": False, "input_global_scale": True, "input_scale_2": False}
# The keys of each further term, by its field in CheckpointLayer. The first is the one written.
TERMS = {
    "pre_quant_scale": ("pre_quant_scale", "input_quantizer._pre_quant_scale"),
    "lora_a": ("svdquant_lora_a",),
    "lora_b": ("svdquant_lora_b",),
}
WEIGHT_KEYS = {key for each in WRITTEN.values() for key in (each.codes, each.global_scale)}
APPLIED = {*WEIGHT_KEYS, BLOCK_SCALES, COMFY_MARK, *INPUT_SCALES, *sum(TERMS.values(), ())}

_HARMLESS_IF_ZERO = re.compile(r"(weight|input)_zero_point(_2)?|weight_g_idx")
# A shape that the codes also tell, and the settings of an attention's FP8 cache. Quark stores
# those as the output scale of a projection.
_HARMLESS = re.compile(
    r"(^|\.)(weight_shape|[qkv]_(scale|bias|zero_point)|([qkv]|qkv)_proj\.output_scale)$"
)
# compressed-tensors names a transform's module after its scheme and its place.
_ROTATION = re.compile(r"(.*\.|)\w+_(input|output)\.(weight|perm)")
# Of ComfyUI's settings for a layer. The last says to leave the activations as they are.
_COMFY_HARMLESS = ("format", "orig_dtype", "full_precision_matrix_mult")


def named(convention: str, known: Mapping[str, Convention]) -> Convention:
    name = str(convention).strip().lower().replace("_", "-")
    if name not in known:
        raise ValueError(f"convention is {convention!r}; use one of {', '.join(map(repr, known))}")
    return known[name]


def found_in(tensors: Mapping[str, Tensor], prefix: str = "") -> list[Convention]:
    """Other formats use the same names, but have neither byte codes nor a global scale."""
    found = []
    for each in WRITTEN.values():
        codes = tensors.get(prefix + each.codes)
        has_codes = isinstance(codes, Tensor) and codes.dtype in CODE_TYPES
        if has_codes or prefix + each.global_scale in tensors:
            found.append(each)
    return found


def detect(tensors: Mapping[str, Tensor], prefix: str, otherwise: Convention) -> Convention:
    """The convention of one layer's tensors, or of as many of them as a shard holds."""
    if COMFY_MARK in tensors:
        return COMFYUI
    found = found_in(tensors) or [each for each in WRITTEN.values() if each.input_scale in tensors]
    if len(found) > 1:
        raise ValueError(
            f"the layer at {prefix!r} mixes the names of ModelOpt (weight, weight_scale_2) and "
            "compressed-tensors (weight_packed, weight_global_scale); state its convention="
        )
    return found[0] if found else otherwise


def _json(name: str, text: str | bytes) -> dict[str, object]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ValueError(f"{name} does not hold a JSON object; the file is damaged")
    return value


def _check_comfy_settings(name: str, settings: Mapping[str, object]) -> None:
    expected = {"format": "nvfp4", "group_size": BLOCK}
    for key, value in {"format": None, **settings}.items():
        if value != expected[key] if key in expected else value and key not in _COMFY_HARMLESS:
            raise ValueError(
                f"{name} has {key}={value!r}, which is not supported; export the layer as plain "
                "NVFP4"
            )


def check_comfy_mark(tensors: Mapping[str, Tensor], prefix: str, convention: Convention) -> None:
    name, mark = prefix + COMFY_MARK, tensors[COMFY_MARK]
    if convention != COMFYUI:
        raise ValueError(f"{name} says that this layer is ComfyUI's; drop convention=")
    if not {COMFYUI.codes, BLOCK_SCALES} <= tensors.keys():
        raise ValueError(
            f"{name} came without the codes and scales whose order it gives; merge the "
            "checkpoint's files first"
        )
    if not mark.is_meta:
        _check_comfy_settings(name, _json(name, bytes(mark.flatten().view(torch.uint8).tolist())))


def from_metadata(metadata: Mapping[str, str] | None) -> Convention | None:
    """What the header of a safetensors file says, if anything."""
    if metadata is None or "_quantization_metadata" not in metadata:
        return None
    if "quantization_config" in metadata:  # ModelOpt writes both, and keeps its own nibble order
        raise ValueError(
            "the metadata is ModelOpt's for a single file, which does not record whether it was "
            "exported with enable_swizzle_layout; state convention='modelopt-swizzled' or "
            "'modelopt', or 'comfyui' if the file was converted since"
        )
    layers = _json("_quantization_metadata", metadata["_quantization_metadata"]).get("layers")
    for name, settings in layers.items() if isinstance(layers, dict) else ():
        if isinstance(settings, dict) and settings.get("format") == "nvfp4":
            _check_comfy_settings(f"the metadata of {name}", settings)
    return COMFYUI


def is_harmless(prefix: str, key: str, tensor: Tensor) -> bool:
    if _HARMLESS_IF_ZERO.fullmatch(key):
        return tensor.is_meta or not tensor.float().any()
    return "." not in key and _HARMLESS.search(prefix + key) is not None


def is_harmful(prefix: str, key: str, tensor: Tensor) -> bool:
    """Whether it is known to change the result. Most keys are known neither to nor not to."""
    known = _ROTATION.fullmatch(key) or _HARMLESS_IF_ZERO.fullmatch(key)
    return known is not None and not is_harmless(prefix, key, tensor)


def unsupported(name: str) -> ValueError:
    return ValueError(
        f"{name} is not supported, and may change what its layer computes; export the layer as "
        "plain NVFP4, or remove this key if you know that it does not"
    )


def check_no_rotation(state_dict: Mapping[str, Tensor]) -> None:
    """Layers that share a rotation may store it once, so one anywhere spoils them all."""
    for name in map(str, state_dict):
        match = _ROTATION.fullmatch(name) if "put." in name else None
        if match and any(match[1] + each.codes in state_dict for each in WRITTEN.values()):
            raise ValueError(
                f"{name} is a rotation that is applied at run time, perhaps to other layers too, "
                "which is not supported; export the model with only transforms of its weights"
            )
