"""What a folder's JSON files say of its quantization, in each convention."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._format.constants import BLOCK
from .files import CONFIG, MODELOPT_CONFIG, read_json

KEY = "quantization_config"
_FP4 = {"num_bits": 4, "type": "float", "group_size": BLOCK}
_CT_FORMAT = "nvfp4-pack-quantized"
_CT_FP4 = _FP4 | {
    "strategy": "tensor_group",
    "symmetric": True,
    "scale_dtype": "torch.float8_e4m3fn",
}


def read(folder: Path) -> dict[str, Any]:
    """The config's `quantization_config` and ModelOpt's own file, as far as they exist."""
    documents = {}
    if (folder / CONFIG).exists() and (settings := read_json(folder / CONFIG).get(KEY)):
        documents[KEY] = settings
        for name, scheme in (
            (settings.get("transform_config") or {}).get("config_groups", {}).items()
        ):
            if any(not each["location"].startswith("weight") for each in scheme["apply"]):
                raise ValueError(
                    f"the transform_config of {folder / CONFIG} has {name}, a rotation that is "
                    "applied at run time, which is not supported"
                )
    if (folder / MODELOPT_CONFIG).exists():
        documents[MODELOPT_CONFIG] = read_json(folder / MODELOPT_CONFIG)
    return documents


def _targets(calibrated: Mapping[str, bool]) -> dict[bool, list[str]]:
    """The layers with an activation scale, and those without."""
    kinds = sorted(set(calibrated.values()))
    if len(kinds) == 1:
        return {kinds[0]: ["Linear"]}
    return {kind: [name for name in calibrated if calibrated[name] == kind] for kind in kinds}


def _compressed_tensors(calibrated: Mapping[str, bool], ignore: list[str]) -> dict[str, Any]:
    groups = [
        {
            "format": _CT_FORMAT,
            "targets": targets,
            "weights": _CT_FP4 | {"dynamic": False},
            "input_activations": _CT_FP4 | {"dynamic": "local"} if has_scale else None,
            "output_activations": None,
        }
        for has_scale, targets in _targets(calibrated).items()
    ]
    settings = {
        "quant_method": "compressed-tensors",
        "format": _CT_FORMAT,
        "quantization_status": "compressed",
        "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
        "ignore": ignore,
        "kv_cache_scheme": None,
    }
    return {KEY: settings}


def _modelopt(calibrated: Mapping[str, bool], ignore: list[str]) -> dict[str, Any]:
    algorithms = {name: "NVFP4" if has else "W4A16_NVFP4" for name, has in calibrated.items()}
    first, *others = sorted(set(algorithms.values()))
    shared: dict[str, Any] = {"quant_algo": first, "group_size": BLOCK}
    if others:
        layers = {name: {"quant_algo": a, "group_size": BLOCK} for name, a in algorithms.items()}
        shared = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    static = _FP4 | {"dynamic": False}
    groups = [
        {"targets": targets, "weights": static}
        | ({"input_activations": static} if has_scale else {})
        for has_scale, targets in _targets(calibrated).items()
    ]
    # Servers go by the producer's name to know the convention.
    producer = {"producer": {"name": "modelopt", "written_by": "archflags-nvfp4"}}
    settings = {
        "quant_method": "modelopt",
        "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
        "ignore": ignore,
    }
    own = shared | {"kv_cache_quant_algo": None, "exclude_modules": ignore}
    return {KEY: settings | shared | producer, MODELOPT_CONFIG: producer | {"quantization": own}}


def describe(convention: str, calibrated: Mapping[str, bool], ignore: list[str]) -> dict[str, Any]:
    """`calibrated` has each NVFP4 layer, and whether it has an activation scale."""
    return (_modelopt if convention == "modelopt" else _compressed_tensors)(calibrated, ignore)


def documents(config: Mapping[str, Any], quantization: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON files by name, from a model's config and the result of `read` or `describe`."""
    own = {name: content for name, content in quantization.items() if name != KEY}
    whole = {key: value for key, value in config.items() if key != KEY}
    return own | {CONFIG: whole | ({KEY: quantization[KEY]} if KEY in quantization else {})}
