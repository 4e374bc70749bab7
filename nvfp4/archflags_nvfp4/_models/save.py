"""save_model."""

from __future__ import annotations

import copy
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from .._nn import conventions
from .._nn.checkpoint import CheckpointLayer, read_layer, write_layer
from .._nn.experts import Experts
from .._nn.linear import Linear
from . import configs, files
from .modules import Fp8Linear
from .names import ORIGIN, Names, Origin, Place

_ROLES = "gate", "up", "down"


def _stored_keys(model: Any, key: str, shape: Sequence[int]) -> list[str]:
    # A rule may ask the model for the tensor's shape, and a quantized model no longer has it.
    tensor, stand_in = torch.empty(shape, device="meta"), copy.copy(model)
    stand_in.get_parameter = lambda _: tensor
    return list(revert_weight_conversion(stand_in, {key: tensor}))


def _stored_names(model: Any, name: str) -> list[str]:
    """What transformers would call a module in a checkpoint, where it may be cut in several."""
    shape = getattr(getattr(model.get_submodule(name), "weight", None), "shape", (2, 2))
    return [key.removesuffix(".weight") for key in _stored_keys(model, f"{name}.weight", shape)]


def _original_names(model: Any, linears: Iterable[str]) -> dict[Place, str] | None:
    """None if the architecture's first checkpoints join, cut or turn one of these matrices.

    That cannot be done to an NVFP4 matrix. transformers also reads a model by its modules' names.
    """
    names, found = Names(model), {}
    for name in linears:
        stored, *others = _stored_names(model, name)
        if others or names.place(stored) != Place(name):
            return None
        found[Place(name)] = stored
    return found


def _expert_names(name: str, key: str) -> tuple[str, dict[str, str]]:
    """A layer's prefix and its matrices' names, from the stored key of the first expert's down."""
    if key.endswith(".0.w2.weight"):
        return key.removesuffix(".0.w2.weight"), {"gate": "w1", "up": "w3", "down": "w2"}
    usual = re.fullmatch(r"(.+?)(\.0\.down_proj\.weight|\.down_proj)", key)
    prefix = usual[1] if usual else name
    return prefix, {role: f"{role}_proj" for role in _ROLES}


def _layers(
    model: Any, name: str, module: Linear | Experts, known: Mapping[Place, str], renames: bool
) -> Iterator[tuple[str, CheckpointLayer]]:
    if isinstance(module, Linear):
        yield known.get(Place(name), name), read_layer(module.state_dict())
        return
    down = f"{name}.down_proj"
    (key,) = _stored_keys(model, down, (1, 2, 2)) if renames else [down]
    prefix, spelled = _expert_names(name, key)
    for expert in range(module.num_experts):
        for (role, last), layer in zip(spelled.items(), module.get_expert(expert), strict=True):
            if layer is not None:
                yield known.get(Place(name, role, expert)) or f"{prefix}.{expert}.{last}", layer


def _experts_as_loaded(name: str, module: Experts, origin: Origin) -> Iterator[dict[str, Tensor]]:
    for place, stored in origin.names.items():
        if place.module != name:
            continue
        experts = range(module.num_experts) if place.expert is None else [place.expert]
        layers = {
            (role, expert): layer
            for expert in experts
            for role, layer in zip(_ROLES, module.get_expert(expert), strict=True)
            if layer is not None and role in str(place.role).split("_")
        }
        if joined := origin.joined.get(stored):
            yield joined.join(
                {at: write_layer(v, "", origin.convention) for at, v in layers.items()}
            )
        else:
            yield from (write_layer(layer, stored, origin.convention) for layer in layers.values())


def ignored(model: Any, quantized: set[str]) -> list[str]:
    """The modules with a matrix that is not quantized: a server takes any of them for a layer."""
    names = [
        name
        for name, module in model.named_modules()
        if name not in quantized
        and not isinstance(module, torch.nn.Embedding)
        and any(parameter.dim() > 1 for parameter in module.parameters(recurse=False))
    ]
    return list(dict.fromkeys(each for n in names for each in (n, *_stored_names(model, n))))


def _float_tensors(model: Any, ours: set[str]) -> dict[str, Tensor]:
    """As `state_dict()` has them, which would also copy every packed weight at once."""
    tensors: dict[str, Tensor] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if name not in ours:
            module._save_to_state_dict(tensors, f"{name}." if name else "", keep_vars=True)
    for tied, source in model.all_tied_weights_keys.items():
        if tied in tensors and tensors[tied] is tensors.get(source):
            del tensors[tied]
    for name, tensor in tensors.items():
        if tensor.is_meta:
            raise ValueError(f"{name} is on the meta device; load the whole model before saving it")
    return {name: tensor.detach() for name, tensor in tensors.items()}


def _copy_spare(spare: Mapping[str, Path], writer: files.Writer) -> None:
    try:
        shards = files.Shards(set(spare.values()))
    except FileNotFoundError as error:
        warnings.warn(
            f"{len(spare)} tensors that transformers does not use, such as {min(spare)}, are not "
            f"saved, since their file is gone: {error}",
            stacklevel=3,
        )
        return
    for name in sorted(spare):
        writer.add({name: shards[name]})


def _source(model: Any) -> Path | None:
    try:
        return files.find(model.name_or_path, weights=False) if model.name_or_path else None
    except (OSError, ValueError) as error:
        warnings.warn(
            f"no tokenizer is saved, since the model's own is gone: {error}", stacklevel=3
        )
        return None


def save_model(
    model: Any, folder: str | os.PathLike[str], convention: str = "compressed-tensors"
) -> None:
    """Write a model from `quantize_model` or `load_model`, with its config, index and tokenizer.

    Args:
        folder: it must not hold a model yet.
        convention: "compressed-tensors" or "modelopt".
    """
    convention = conventions.named(convention, conventions.WRITTEN).name
    if not hasattr(model, "all_tied_weights_keys"):
        raise TypeError(
            f"model is a {type(model).__name__}; pass one of transformers, or save its state_dict()"
        )
    if getattr(model, "peft_config", None):
        raise ValueError("the model has adapters; save those with its save_pretrained()")
    modules = dict(model.named_modules())
    ours = {n: m for n, m in modules.items() if isinstance(m, (Linear, Experts, Fp8Linear))}
    if not ours:
        raise ValueError("the model has no NVFP4 layer; call quantize_model() on it first")
    origin = getattr(model, ORIGIN, None) or Origin({}, {}, "", {}, {}, {})
    # A checkpoint's own config holds while its convention and its set of layers do.
    as_loaded = origin.convention == convention and ours.keys() == {p.module for p in origin.names}
    # Only a checkpoint's own config describes experts that are not stored singly.
    joined = origin.joined if as_loaded and origin.documents else {}
    rejoined = {place.module for place, stored in origin.names.items() if stored in joined}
    original = _original_names(model, [n for n, m in ours.items() if isinstance(m, Linear)])
    known, renames = (original or {}) | origin.names, original is not None
    calibrated = {}
    with files.Writer(folder) as writer:
        floats = _float_tensors(model, set(ours))
        for key, tensor in (revert_weight_conversion(model, floats) if renames else floats).items():
            writer.add({key: tensor})
        for name, module in ours.items():
            if isinstance(module, Fp8Linear):
                if not as_loaded:
                    raise ValueError(
                        f"{name} is FP8, so save the model as it was loaded, with "
                        f"convention={origin.convention!r}"
                    )
                writer.add(module.state_dict(prefix=f"{origin.names[Place(name)]}."))
                continue
            if name in rejoined and isinstance(module, Experts):
                for tensors in _experts_as_loaded(name, module, origin):
                    writer.add(tensors)
                continue
            for stored, layer in _layers(model, name, module, known, renames):
                if (
                    convention != "modelopt"
                    and not as_loaded
                    and (layer.pre_quant_scale is not None or layer.lora_a is not None)
                ):
                    raise ValueError(
                        f"{name} has an AWQ scale or a low-rank term, which readers of "
                        "compressed-tensors would pass over; use convention='modelopt'"
                    )
                calibrated[stored] = layer.input_scale is not None
                writer.add(write_layer(layer, stored, convention))
        if as_loaded:
            writer.add(origin.unused)
            _copy_spare(origin.spare, writer)
        quantization = (
            origin.documents
            if as_loaded and origin.documents
            else configs.describe(convention, calibrated, ignored(model, set(ours)))
        )
        config = json.loads(model.config.to_json_string())
        dtype = str(model.dtype).removeprefix("torch.")
        config |= {"architectures": [type(model).__name__], "dtype": dtype}
        documents = configs.documents(config, quantization)
        if model.can_generate():
            documents["generation_config.json"] = json.loads(
                model.generation_config.to_json_string()
            )
        writer.finish(documents, _source(model))
