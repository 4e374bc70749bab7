"""Between the names in a checkpoint and those in its model, which transformers may have changed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from .._nn.linear import Linear
from .joined import Joined

_ROLES = {
    **dict.fromkeys(["gate_proj", "w1"], "gate"),
    **dict.fromkeys(["up_proj", "w3"], "up"),
    **dict.fromkeys(["down_proj", "w2"], "down"),
    "gate_up_proj": "gate_up",
}
_ONE_EXPERT = re.compile(rf"(.+)\.(\d+)\.({'|'.join(_ROLES)})")
_ALL_EXPERTS = re.compile(r"(.+)\.(gate_up_proj|gate_proj|up_proj|down_proj)")


class Place(NamedTuple):
    """Where a stored matrix belongs."""

    module: str
    role: str | None = None  # in a layer of experts: "gate", "up", "gate_up" or "down"
    expert: int | None = None  # with a role, None stands for all of them, stacked


def _own_tensors(module: Any) -> list[str]:
    if isinstance(module, Linear):
        return ["weight"]
    tensors = module._parameters | module._buffers
    return [key for key, tensor in tensors.items() if tensor is not None]


class Names:
    def __init__(self, model: Any) -> None:
        self._model = model
        # Not the state dict, which in a quantized model would copy every packed weight.
        self._keys = {
            f"{name}.{key}".removeprefix("."): True
            for name, module in model.named_modules(remove_duplicate=False)
            for key in _own_tensors(module)
        }
        self._spare = [*(model._keys_to_ignore_on_load_unexpected or ())]
        rules = get_model_conversion_mapping(model)
        self._renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        self._converters = [rule for rule in rules if isinstance(rule, WeightConverter)]

    def in_model(self, key: str) -> tuple[str, bool]:
        """A stored tensor's name in the model, and whether transformers also rearranges it."""
        prefix = self._model.base_model_prefix
        new, rule = rename_source_key(key, self._renamings, self._converters, prefix, self._keys)
        if new not in self._keys and key in self._keys:
            return key, False
        return new, rule is not None

    def has_place(self, key: str) -> bool:
        return self.in_model(key)[0] in self._keys

    def is_spare(self, key: str) -> bool:
        """Whether the model's class expects it and has no use for it, as for a draft layer."""
        name = self.in_model(key)[0]
        return name not in self._keys and any(re.search(each, name) for each in self._spare)

    def missing(self, stored: Iterable[str]) -> list[str]:
        """The tensors of a float model that transformers would make up, given only `stored`."""
        found = set()
        for name, rearranged in map(self.in_model, stored):
            found.add(name)
            for rule in self._converters if rearranged else ():
                first, *others = rule.target_patterns  # a tensor that is cut is named for the first
                found.update(name.replace(first, other) for other in others)
        wanted = self._model.state_dict(keep_vars=True)
        filled = {id(wanted[name]) for name in found & wanted.keys()}  # tied ones need one name
        optional = self._model._keys_to_ignore_on_load_missing or ()
        return [
            name
            for name, tensor in wanted.items()
            if id(tensor) not in filled and not any(re.search(each, name) for each in optional)
        ]

    def misshapen(
        self, shapes: Mapping[str, tuple[int, ...]]
    ) -> Iterator[tuple[str, tuple[int, ...], tuple[int, ...]]]:
        """Each stored tensor that is loaded as it is and does not fit, with both shapes."""
        wanted = self._model.state_dict()
        for key, shape in shapes.items():
            name, rearranged = self.in_model(key)
            if name in wanted and not rearranged and shape != wanted[name].shape:
                yield key, shape, tuple(wanted[name].shape)

    def place(self, stored: str) -> Place | None:
        """Of the layer whose tensors are `{stored}.weight` and so on, or `stored` if stacked."""
        key, rearranged = self.in_model(f"{stored}.weight")
        if key in self._keys and not rearranged:
            if renamed_stack := _ALL_EXPERTS.fullmatch(key):  # as Granite's `input_linear.weight`
                return Place(renamed_stack[1], _ROLES[renamed_stack[2]])
            return Place(key.removesuffix(".weight")) if key.endswith(".weight") else None
        one, stacked = _ONE_EXPERT.fullmatch(stored), _ALL_EXPERTS.fullmatch(stored)
        if match := one or stacked:
            key, _ = self.in_model(f"{match[1]}.down_proj")
            if key in self._keys:
                role, expert = (one[3], int(one[2])) if one else (match[2], None)
                return Place(key.removesuffix(".down_proj"), _ROLES[role], expert)
        return None


class Origin(NamedTuple):
    """What `load_model` keeps, so that `save_model` can write the same checkpoint."""

    names: dict[Place, str]
    unused: Mapping[str, Any]  # tensors that no layer needs, by their stored names
    convention: str
    documents: Mapping[str, Any]  # the quantization's own config, and ModelOpt's file if any
    joined: Mapping[str, Joined]  # by their stored names
    spare: Mapping[str, Path]  # tensors that transformers passes over, and the files they stay in


ORIGIN = "_nvfp4_origin"  # the model's attribute
