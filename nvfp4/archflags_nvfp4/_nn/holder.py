"""The half of `Linear` that holds its state: moves, saves and loads it, and takes it on loan."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._arguments import InputMode
from .._ops.matmul_problems import HALF_TYPES
from . import conventions, offload
from .checkpoint import under, warn_of_uncalibrated
from .conventions import Convention
from .eager import Eager
from .parts import Reader, is_uncalibrated
from .state import BUFFERS, Shape, State
from .weight import READ_ONLY

_T = TypeVar("_T")


def copied(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.detach().to(device, copy=True, memory_format=torch.contiguous_format)


def calibrated(state: State) -> State:
    """Without a useless activation scale, which a hand-made layer or an old pickle may hold."""
    if state.input_scale is None or not is_uncalibrated(state.input_scale):
        return state
    warn_of_uncalibrated(["input_scale"], stacklevel=3)
    return state._replace(input_scale=None, inverse_input_scale=None)


def half_type(*hints: object) -> torch.dtype:
    """That of the first 16-bit tensor."""
    dtypes = [hint.dtype for hint in hints if isinstance(hint, Tensor)]
    return next((dtype for dtype in dtypes if dtype in HALF_TYPES), torch.bfloat16)


class Holder(Eager):
    in_features: int
    out_features: int
    _quantize_input: InputMode
    _convention: str
    _dtype: torch.dtype  # the one that the weight shows
    bias: torch.nn.Parameter | None
    _data: Tensor
    # Tensors, by their keys in a state dict, that stand in for the layer's own: those that
    # functional_call has set as attributes, or all of them while the layer is offloaded.
    _given: Mapping[str, Tensor] | None = None

    @property
    def _shape(self) -> Shape:
        return self.out_features, self.in_features

    @property
    def _keys(self) -> Convention:
        return conventions.WRITTEN[self._convention]

    def _own_state(self) -> State:
        buffers: Any = self._buffers
        return State(*[buffers.get(name) for name in BUFFERS])

    def _merged(self, own: State, given: Mapping[str, Tensor] | None) -> State:
        if given is None:
            return own
        tensors = dict(given)
        keys = conventions.detect(tensors, "", self._keys)
        return own.updated(
            Reader(tensors, "", keys, self._shape, trusted=True).parts(), self._shape
        )

    def _prepared(self, state: State) -> State:
        return state.prepared(self._shape, self._keys, self._quantize_input is True)

    def _register(self, name: str, tensor: Tensor | None) -> None:
        self._kept = None
        if tensor is None:  # torch.export and accelerate both fail on a buffer that is None
            self._buffers.pop(name, None)
            self._non_persistent_buffers_set.discard(name)
        else:
            self.register_buffer(name, tensor, persistent=False)

    def _adopt(self, state: State) -> None:
        """Keep these very tensors."""
        for name, tensor in zip(BUFFERS, state, strict=True):
            self._register(name, None if tensor is None else tensor.detach())

    def _copy_in(self, state: State, device: torch.device) -> None:
        """Keep a copy. Buffers that still fit stay, for the sake of graphs and state dicts."""
        for name, new in zip(BUFFERS, self._prepared(state.to(device)), strict=True):
            old = self._buffers.get(name)
            if (
                new is None
                or old is None
                or (old.shape, old.dtype, old.device) != (new.shape, new.dtype, device)
            ):
                self._register(name, None if new is None else copied(new, device))
            else:
                old.copy_(new.detach())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Holder:
        """Every `.to()`, `.cuda()` and `.half()` ends here. A cast changes no buffer."""
        probe = fn(self._data.new_empty(0, dtype=self._dtype))
        moves = probe.device != self._data.device and not isinstance(self._given, offload.Offloaded)
        if moves:
            self._adopt(self._own_state().plain(self._shape, self._keys))
        before = self._own_state()
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, old in zip(BUFFERS, before, strict=True):
            if old is not None and self.get_buffer(name).dtype != old.dtype:
                setattr(self, name, old.to(probe.device))
        if moves:
            self._adopt(self._prepared(self._own_state()))
        if probe.dtype in HALF_TYPES:
            self._dtype = probe.dtype
        return self

    # Tensors that are given from outside.

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" or (name in conventions.APPLIED and isinstance(value, Tensor)):
            self._give(name, value)
            return
        super().__setattr__(name, value)
        if name == offload.HOOK:
            self._follow(value)

    def __delattr__(self, name: str) -> None:
        if self._given is not None and name in conventions.APPLIED:
            self._give(name, None)
            return
        super().__delattr__(name)
        if name == offload.HOOK:
            self._follow(None)

    def __getattr__(self, key: str) -> Any:
        """Each key of the state dict is an attribute, as torch's own tools take for granted."""
        if key not in conventions.APPLIED or key == "weight":
            return super().__getattr__(key)
        own = self._own_state()
        if self._given is not None and key in self._given:
            tensor = self._given[key].detach()
        elif key not in own.fields_by_key(self._keys):
            return super().__getattr__(key)
        else:
            tensor = own.entries(self._shape, self._keys)[key].detach()
            if not own.is_plain:
                with torch.inference_mode():  # so that a write raises, instead of being lost
                    tensor = tensor.clone()
        return self._owned(tensor)

    def _owned(self, value: _T) -> _T:
        """Mark an attribute's value, so that to set it back undoes whatever was given since."""
        value._owner = self, self._given  # type: ignore[attr-defined]
        return value

    def _give(self, key: str, value: Any) -> None:
        owner, before = getattr(value, "_owner", (None, None))
        if owner is self:
            value = None if before is None else before.get(key)
        elif key == "weight" and getattr(value, "dtype", None) not in conventions.CODE_TYPES:
            raise AttributeError(READ_ONLY)
        others = {name: tensor for name, tensor in (self._given or {}).items() if name != key}
        self._given = (others if value is None else others | {key: value}) or None

    def _follow(self, hook: object) -> None:
        """accelerate has moved the buffers behind `_apply`'s back, or has offloaded the layer."""
        own, device = self._own_state(), self._data.device
        keys = list(own.fields_by_key(self._keys))
        offloaded = None if hook is None else offload.offloaded_by(hook, keys)
        if offloaded is not None:
            # Empty, not meta: accelerate goes on moving them, and so tells where to compute.
            self._adopt(State(*[t if t is None else t.new_empty(0) for t in own]))  # type: ignore[arg-type]
        elif isinstance(self._given, offload.Offloaded):
            self._copy_in(self._merged(own, self._given), device)
        else:
            self._adopt(self._prepared(own))
            return
        self._given = offloaded

    # Saving and loading.

    def __getstate__(self) -> dict[str, Any]:
        """A packed weight must not reach a file, which another GPU or release may open."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        plain = self._merged(self._own_state(), self._given).plain(self._shape, self._keys)
        buffers = self._buffers | dict(zip(BUFFERS, plain, strict=True))
        return state | {"_buffers": buffers, "_given": None, "_kept": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._dtype = state.get("_dtype") or half_type(self.bias)  # the first release had none
        self._adopt(self._prepared(calibrated(self._own_state())))

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """All of it is the layer's own memory, or none is. So no write gives half of a layer."""
        own = self._own_state()
        entries = self._merged(own, self._given).entries(self._shape, self._keys)
        super()._save_to_state_dict(entries, "", keep_vars)
        is_live = keep_vars or own.is_plain
        for key, tensor in entries.items():
            tensor = tensor if keep_vars else tensor.detach()
            destination[prefix + key] = tensor if is_live else tensor.clone()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Take whichever tensors are there. torch then loads the bias and judges the rest."""
        tensors = under(state_dict, [prefix])[prefix]
        try:
            taken, missing = self._load(tensors, prefix, local_metadata)
        except (TypeError, ValueError) as error:
            error_msgs.append(str(error))
            return
        missing_keys.extend(prefix + key for key in missing)
        rest = {prefix + key: tensor for key, tensor in tensors.items() if key not in taken}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _load(
        self, tensors: dict[str, Tensor], prefix: str, local_metadata: dict[str, Any]
    ) -> tuple[set[str], list[str]]:
        """Returns the keys that it took, and those that it has but was not given."""
        for key, tensor in tensors.items():
            if conventions.is_harmful(prefix, key, tensor):
                raise conventions.unsupported(prefix + key)
        keys = conventions.detect(tensors, prefix, self._keys)
        reader = Reader(tensors, prefix, keys, self._shape)
        parts, state = reader.parts(), self._own_state()
        warn_of_uncalibrated(reader.uncalibrated, stacklevel=2)
        missing = [key for key, field in state.fields_by_key(keys).items() if field not in parts]
        if parts:
            if self._given is not None:
                raise ValueError(
                    f"the layer at {prefix!r} computes with tensors from outside; remove its "
                    f"offloading hook, or its attributes {', '.join(self._given)}, first"
                )
            self._convention, state = keys.name, state.updated(parts, self._shape)
            if local_metadata.get("assign_to_params_buffers", False):
                self._adopt(self._prepared(state))
            else:
                if self._data.is_meta and any(t is not None and not t.is_meta for t in state):
                    warnings.warn(
                        f"the layer at {prefix!r} is on the meta device, so loading changes "
                        "nothing; pass assign=True",
                        stacklevel=2,
                    )
                self._copy_in(state, self._data.device)
        others = conventions.WEIGHT_KEYS - {keys.codes, keys.global_scale}
        return conventions.APPLIED - others, missing
