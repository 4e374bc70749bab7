"""Reads a checkpoint's quantized layers into a transformers model that was built without them."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate.hooks import add_hook_to_module  # type: ignore[import-untyped]
from torch import Tensor

from .._abi.table import table
from .._nn import conventions
from .._nn.checkpoint import CheckpointLayer, read_layer, warn_of_uncalibrated
from .._nn.conventions import BLOCK_SCALES, INPUT_SCALES, WRITTEN
from .convert import untie
from .files import Shards
from .joined import Joined
from .modules import Fp8Linear, ModelLinear, Stack, linear_shape, stack_of, why_no_product
from .names import Names, Place

_GLOBAL_SCALES = [each.global_scale for each in WRITTEN.values()]
# Stacked experts are parameters, so their scales are named `gate_up_proj_weight_scale`.
_STACKED = re.compile(r"(.+\.(?:gate_up|up|down)_proj)(?:_((?:weight|input)_\w+|bias))?")
# The scales of an FP8 cache, which some producers store beside the projections.
_CACHE_SCALE = re.compile(r".*\.[qkv]_scale")


def convention_of(shards: Shards, model: object) -> str:
    for keys in WRITTEN.values():
        if any(name.endswith(keys.global_scale) for name in shards):
            return keys.name
    raise ValueError(
        f"{model} is not an NVFP4 model: it has no {' or '.join(_GLOBAL_SCALES)}. Make one from "
        "16-bit weights with `python -m archflags_nvfp4 quantize MODEL FOLDER`"
    )


def _split(name: str) -> tuple[str, str]:
    """A tensor's layer and its key there."""
    if stacked := _STACKED.fullmatch(name):
        return stacked[1], stacked[2] or "weight"
    layer, _, key = name.rpartition(".")
    return layer, key


def _quantized_layers(shards: Shards) -> dict[str, dict[str, str]]:
    """For each, the names of all that lies under it, by key. The tensors say which they are."""
    layers: dict[str, dict[str, str]] = {}
    for name, (dtype, _) in shards.headers.items():
        layer, key = _split(name)
        is_narrow = key == "weight" and dtype.startswith(("U8", "F4", "F8"))
        if is_narrow or key in ("weight_packed", BLOCK_SCALES, *_GLOBAL_SCALES):
            layers[layer] = {}
    for name in shards:
        layer, key = _split(name)
        while layer and layer not in layers:
            layer, _, part = layer.rpartition(".")
            key = f"{part}.{key}"
        if layer:
            layers[layer][key] = name
    return layers


class _Pending(torch.nn.Module):
    """Holds a layer's place while transformers loads the rest, and shows a device map its size."""

    _is_hf_initialized = True
    room: Tensor

    def __init__(self, old: torch.nn.Module, size: int) -> None:
        super().__init__()
        # Some models initialize a layer from the module above, which reads its sizes and tensors.
        # These are plain attributes on the meta device, so nothing is loaded or written.
        public = {name: value for name, value in vars(old).items() if not name.startswith("_")}
        vars(self).update(public | old._parameters)
        for parameter in old.parameters():
            parameter._is_hf_initialized = True  # type: ignore[attr-defined]
        self.register_buffer("room", torch.empty(size, dtype=torch.uint8, device="meta"), False)


def _has_fp4_cores(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    return table(torch.cuda.get_device_capability(device))["selected"]["gemm"] in ("sm100", "sm12x")


def _check_shape(stored: str, actual: tuple[int, ...], expected: tuple[int, ...] | None) -> None:
    if actual != expected:
        raise ValueError(
            f"{stored}.weight has {actual} values, and the model's config asks for {expected}"
        )


class Loader:
    """`clear` takes the layers out of a model on the meta device, and `fill` puts ours in."""

    def __init__(self, paths: list[str], quantize_input: bool | None) -> None:
        self.shards, self._quantize_input = Shards(paths), quantize_input
        self.convention = convention_of(self.shards, Path(paths[0]).parent)
        self._layers = _quantized_layers(self.shards)
        self._modules: dict[str, dict[str, Place]] = defaultdict(dict)
        self._wanted: dict[
            str, Any
        ] = {}  # a module's Stack, or its shape and whether it has a bias
        self._uncalibrated: list[str] = []
        self.names: dict[Place, str] = {}
        self.joined: dict[str, Joined] = {}
        self.spare: dict[str, Path] = {}
        self.unused = {
            name: self.shards[name].clone() for name in self.shards if _CACHE_SCALE.fullmatch(name)
        }

    def clear(self, model: Any) -> None:
        conventions.check_no_rotation(self.shards)
        names = Names(model)
        for stored in [*self._layers]:
            if place := names.place(stored):
                self._modules[place.module][stored] = place
            elif names.is_spare(f"{stored}.weight"):
                del self._layers[stored]
            else:
                raise ValueError(
                    f"{stored} is quantized, but {type(model).__name__} has no layer that takes "
                    "it as it is stored"
                )
        taken = {_CACHE_SCALE.pattern + "$"}
        for name, places in self._modules.items():
            module = model.get_submodule(name)
            stack, shape = stack_of(module), linear_shape(module)
            why = stack.obstacle if stack else why_no_product(module)
            if why or not (stack or shape):
                why = why or f"it is a {type(module).__name__}"
                raise ValueError(
                    f"{next(iter(places))} is quantized, which is not supported: {why}"
                )
            self._wanted[name] = stack or (shape, module.bias is not None)
            size = sum(parameter.numel() for parameter in module.parameters())
            is_fp8 = any(self._is_fp8(stored) for stored in places)
            model.set_submodule(name, _Pending(module, size if is_fp8 else size * 9 // 16))
            untie(model, name)
            taken.add(rf"^{re.escape(name)}\.")
            stored, place = next(iter(places.items()))
            # A scale keeps a prefix that transformers would have mended, had it a place for it.
            key = names.in_model(f"{stored}.input_scale")[0]
            taken.add(rf"^{re.escape(key.rsplit('.', 3 if place.expert is not None else 1)[0])}\.")
        self._check_the_rest(names, re.compile("|".join(taken)))
        ignored = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*ignored, *taken}

    def _check_the_rest(self, names: Names, ours: re.Pattern[str]) -> None:
        """transformers passes over what matches `ours`, and some versions check no shape here."""
        owned = {name for layer in self._layers.values() for name in layer.values()}
        rest = self.shards.keys() - owned - self.unused.keys()
        for name in rest:
            if ours.search(names.in_model(name)[0]):
                raise ValueError(f"{name} is left over, or is not quantized as its layer is")
            if names.is_spare(name):
                self.spare[name] = self.shards.paths[name].resolve()
        for name, shape, wanted in names.misshapen({n: self.shards.headers[n][1] for n in rest}):
            raise ValueError(f"{name} is {shape}, and the model's config asks for {wanted}")

    def fill(self, model: Any) -> None:
        for name, places in self._modules.items():
            pending = model.get_submodule(name)
            device = pending.room.device
            del pending.room
            wanted = self._wanted[name]
            if isinstance(wanted, Stack):
                new = self._experts(name, wanted, places, device)
            else:
                (stored,) = places
                shape, has_bias = wanted
                new = self._linear(stored, shape, has_bias, device)
                self.names[Place(name)] = stored
            model.set_submodule(name, new.to(device, model.config.dtype).eval())
            if hasattr(pending, "_hf_hook"):
                add_hook_to_module(new, pending._hf_hook)
        warn_of_uncalibrated(self._uncalibrated, stacklevel=2)

    def _is_fp8(self, stored: str) -> bool:
        name = self._layers[stored].get("weight")
        return name is not None and self.shards.headers[name][0].startswith("F8")

    def _tensors(self, stored: str) -> dict[str, Tensor]:
        return {key: self.shards[name] for key, name in self._layers[stored].items()}

    def _read(
        self, stored: str, tensors: Mapping[str, Tensor], shape: tuple[int, int]
    ) -> CheckpointLayer:
        state = {f"{stored}.{key}": tensor for key, tensor in tensors.items()}
        if not conventions.found_in(tensors):
            raise ValueError(f"the checkpoint lacks the codes and the global scale of {stored}")
        with warnings.catch_warnings():  # one warning for the whole model is enough
            warnings.filterwarnings("ignore", ".*where calibration reached no expert")
            layer = read_layer(state, stored)
        _check_shape(stored, layer.weight.shape, shape)
        for key, tensor in tensors.items():
            uncalibrated = key in INPUT_SCALES and layer.input_scale is None
            is_unused = uncalibrated or key not in (*conventions.APPLIED, "bias")
            if is_unused and stored not in self.joined:  # which keeps its own
                self.unused[f"{stored}.{key}"] = tensor.clone()
            self._uncalibrated += [f"{stored}.{key}"] * uncalibrated
        return layer

    def _quantizes_input(self, places: Iterable[str], device: torch.device) -> bool:
        if self._quantize_input is not None:
            return self._quantize_input
        calibrated = any(INPUT_SCALES.keys() & self._layers[stored].keys() for stored in places)
        return calibrated and _has_fp4_cores(device)

    def _linear(
        self, stored: str, shape: tuple[int, int], has_bias: bool, device: torch.device
    ) -> torch.nn.Module:
        tensors = self._tensors(stored)
        if has_bias != ("bias" in tensors):
            problem = "the checkpoint lacks" if has_bias else "the model has no place for"
            raise ValueError(f"{problem} {stored}.bias")
        if not self._is_fp8(stored):
            layer = self._read(stored, tensors, shape)
            return ModelLinear(layer, None, self._quantizes_input([stored], device))
        _check_shape(stored, tuple(tensors["weight"].shape), shape)
        for key in [
            key for key in tensors if conventions.is_harmless(f"{stored}.", key, tensors[key])
        ]:
            self.unused[f"{stored}.{key}"] = tensors.pop(key).clone()
        return Fp8Linear(tensors, f"{stored}.")

    def _experts(
        self, name: str, stack: Stack, places: Mapping[str, Place], device: torch.device
    ) -> torch.nn.Module:
        sources: dict[tuple[str, int], str] = {}
        for stored, place in places.items():
            if self._is_fp8(stored):
                raise ValueError(f"{stored} is FP8, which is not supported in a layer of experts")
            for role in str(place.role).split("_"):
                for expert in range(stack.count) if place.expert is None else [place.expert]:
                    if (
                        role not in stack.roles()
                        or expert >= stack.count
                        or (role, expert) in sources
                    ):
                        raise ValueError(f"{stored} is left over: the model has no place for it")
                    sources[role, expert] = stored
            self.names[place] = stored
            if place.expert is None or place.role == "gate_up":
                forms = Joined.forms_of(self._tensors(stored))
                count = stack.count if place.expert is None else None
                fused, rows = place.role == "gate_up", stack.shape(role)[0]
                self.joined[stored] = Joined(
                    stored, self._layers[stored], forms, count, fused, rows
                )
        new = stack.empty(device, self.convention, self._quantizes_input(places, device))
        for expert in range(stack.count):
            found = {}
            for role in stack.roles():
                if (role, expert) not in sources:
                    raise ValueError(
                        f"the checkpoint lacks NVFP4 tensors for {name}.{expert}.{role}_proj"
                    )
                stored, shape = sources[role, expert], stack.shape(role)
                tensors, joined = self._tensors(stored), self.joined.get(stored)
                own = joined.views(tensors, role, expert) if joined else tensors
                found[role] = self._read(stored, own, shape)
                if extra := tensors.keys() & {"bias", *sum(conventions.TERMS.values(), ())}:
                    raise ValueError(
                        f"{stored}.{min(extra)} is not supported in a layer of experts"
                    )
            new.set_expert(expert, found.get("gate"), found["up"], found["down"])
        return new
