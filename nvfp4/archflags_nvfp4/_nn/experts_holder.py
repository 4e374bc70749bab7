"""The half of `Experts` that holds its state: fills, moves, saves and loads it.

Outside this file an expert is a `State` for each of its projections, as a `Linear` would hold it.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._ops import experts_cuda, pack
from .._ops.experts_problem import Layer
from .._ops.stack import Stack
from . import conventions, offload
from .checkpoint import under, warn_of_uncalibrated
from .conventions import TERMS, Convention
from .eager import Eager
from .parts import Reader
from .state import Shape, State

_STACKS = "_gate_up", "_down"
_PARTS = "data", "scales", "global_scales"  # of a Stack; each is a buffer
# What a checkpoint's layer may carry and an expert cannot.
_REFUSED = {"bias", *sum(TERMS.values(), ())}


class ExpertsHolder(Eager):
    num_experts: int
    hidden_size: int
    intermediate_size: int
    _activation: str
    _quantize_input: bool
    _convention: str
    _projections: tuple[str, ...]  # "gate", if there is one, "up" and "down"
    # [experts, projections, 2]: the global scales of the weight and of the input, as the convention
    # stores them. The kernels' own tables are derived from it.
    _stored: Tensor
    _calibrated: set[tuple[int, int]]  # the projections that have an input scale; others hold 0
    _disputed: set[int]  # experts whose gate and up would quantize their one input differently

    @property
    def _keys(self) -> Convention:
        return conventions.WRITTEN[self._convention]

    def _shape_of(self, projection: str) -> Shape:
        shape = self.intermediate_size, self.hidden_size
        return shape[::-1] if projection == "down" else shape

    def _stack(self, name: str) -> Stack:
        buffers: Any = self._buffers
        data, scales, global_scales = [buffers.get(f"{name}_{part}") for part in _PARTS]
        layout = pack.LAYOUT if scales is None else "swizzled"
        return Stack(data, scales, global_scales, layout, *self._shape_of(name[1:]))

    def _layer(self) -> Layer:
        gate_up, down = [self._stack(name) for name in _STACKS]
        scales, divides = self._buffers.get("_input_scales"), self._keys.divides
        return Layer(gate_up, down, self._activation, self._quantize_input, scales, divides)

    def _adopt(self, name: str, stack: Stack) -> None:
        for part in _PARTS:
            if getattr(stack, part) is None:  # torch.export and accelerate fail on a None buffer
                self._buffers.pop(f"{name}_{part}", None)
            else:
                self.register_buffer(f"{name}_{part}", getattr(stack, part), persistent=False)

    def _packs(self) -> bool:
        return not self._quantize_input and experts_cuda.reads_packed(self._stored.device)

    def _arrange(self, packed: bool) -> None:
        for name in _STACKS:
            self._adopt(name, self._stack(name).converted(packed))

    def _allocate(self, device: torch.device) -> None:
        """Until an expert is set its global scales are NaN, and so is all that it computes."""
        count, projections = self.num_experts, len(self._projections)
        stored = torch.zeros(count, projections, 2, dtype=torch.float32, device=device)
        stored[..., 0] = torch.nan
        self.register_buffer("_stored", stored, persistent=False)
        if self._quantize_input:
            self.register_buffer("_input_scales", stored.new_zeros(count, 2), persistent=False)
        for name, matrices in zip(_STACKS, (projections - 1, 1), strict=True):
            factors, shape = stored.new_zeros(count, matrices), self._shape_of(name[1:])
            self._adopt(name, Stack.blank(factors, *shape, self._packs()))
        self._derive()

    def _derive(self) -> None:
        """In place, for the sake of captured graphs."""
        layer, (of_weights, of_inputs) = self._layer(), self._stored.unbind(-1)
        factors = of_weights.reciprocal() if self._keys.divides else of_weights
        layer.gate_up.global_scales.copy_(factors[:, :-1])
        layer.down.global_scales.copy_(factors[:, -1:])
        if layer.input_scales is not None:
            layer.input_scales[:, 0] = of_inputs[:, :-1].amax(1)  # they agree, or one is 0
            layer.input_scales[:, 1] = of_inputs[:, -1]

    # One expert.

    def _scales(self, expert: int, projection: int) -> dict[str, Tensor]:
        """Copies of a projection's global scales, by their fields in `State`."""
        of_weight, of_input = self._stored[expert, projection].unbind()
        scales = {"global_scale": of_weight}
        if (expert, projection) in self._calibrated:
            scales["input_scale"] = of_input
        if self._keys.divides:
            scales = {f"inverse_{field}": scale.view(1) for field, scale in scales.items()}
        return {field: scale.clone() for field, scale in scales.items()}

    def _read(self, expert: int) -> list[State]:
        """Copies, in the plain form."""
        matrices = [w for name in _STACKS for w in self._stack(name).read(expert)]
        return [
            State(w.data, linear_scales=w.scales).replace(self._scales(expert, projection))
            for projection, w in enumerate(matrices)
        ]

    def _write(self, expert: int, states: Sequence[State]) -> None:
        """Call `_derive` afterwards."""
        device, inverse = self._stored.device, "inverse_" * self._keys.divides
        self._stack("_gate_up").write(expert, [state.operand() for state in states[:-1]])
        self._stack("_down").write(expert, [states[-1].operand()])
        self._stored[expert] = 0
        for projection, state in enumerate(states):
            state = state.with_scales_of(self._keys)
            scales = [getattr(state, f"{inverse}{kind}_scale") for kind in ("global", "input")]
            for column, scale in enumerate(scales):
                if scale is not None:
                    self._stored[expert, projection, column] = scale.detach().reshape(()).to(device)
            self._calibrated.discard((expert, projection))
            if scales[1] is not None:
                self._calibrated.add((expert, projection))
        self._disputed.discard(expert)
        matters = self._quantize_input and not self._stored.is_meta
        if matters and len(set(self._stored[expert, :-1, 1].tolist()) - {0}) > 1:
            self._disputed.add(expert)

    def _check_input_scales(self) -> None:
        """Not while loading: the next shard may settle it."""
        if self._disputed:
            raise ValueError(
                f"gate and up of expert {min(self._disputed)} have different activation scales, "
                "but their input is quantized once; give them one, or use quantize_input=False"
            )

    # Moving.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> ExpertsHolder:
        """Every `.to()`, `.cuda()` and `.half()` ends here. A cast changes no buffer."""
        device = fn(self._stored.new_empty(0)).device
        moves = device != self._stored.device
        if moves:
            self._arrange(packed=False)

        def without_cast(tensor: Tensor) -> Tensor:
            casts = fn(tensor.new_empty(0)).dtype != tensor.dtype
            return tensor.to(device) if casts else fn(tensor)

        super()._apply(without_cast, recurse)  # type: ignore[no-untyped-call]
        if moves:
            self._arrange(self._packs())
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == offload.HOOK:  # accelerate has moved the buffers behind `_apply`'s back
            self._arrange(self._packs())

    # Saving and loading.

    def __getstate__(self) -> dict[str, Any]:
        """A packed weight must not reach a file, which another GPU or release may open."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        buffers = dict(self._buffers)
        for name in _STACKS:
            plain = self._stack(name).converted(packed=False)
            buffers |= {f"{name}_{part}": getattr(plain, part) for part in _PARTS}
        hidden = {"_non_persistent_buffers_set": set(buffers)}
        return state | hidden | {"_buffers": buffers, "_kept": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._arrange(self._packs())

    def _prefixes(self, prefix: str, expert: int) -> list[str]:
        return [f"{prefix}{expert}.{projection}_proj." for projection in self._projections]

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Copies, since a projection's rows are not next to each other."""
        for expert in range(self.num_experts):
            owners = self._prefixes(prefix, expert)
            for owner, name, state in zip(
                owners, self._projections, self._read(expert), strict=True
            ):
                for key, tensor in state.entries(self._shape_of(name), self._keys).items():
                    destination[owner + key] = tensor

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
        """Take whichever tensors are there, or after an error none. torch judges the rest."""
        owners = [self._prefixes(prefix, expert) for expert in range(self.num_experts)]
        groups = under(state_dict, (owner for row in owners for owner in row))
        try:
            keys, parts, taken = self._check(groups)
            for expert, row in enumerate(owners):
                for projection, owner in enumerate(row):
                    calibrated = (expert, projection) in self._calibrated
                    like = State(self._stored, input_scale=self._stored if calibrated else None)
                    own = like.fields_by_key(keys).items()
                    missing_keys += [owner + key for key, f in own if f not in parts[owner]]
            assign = local_metadata.get("assign_to_params_buffers", False)
            self._take([[parts[owner] for owner in row] for row in owners], keys, assign, prefix)
        except (TypeError, ValueError) as error:
            error_msgs.append(str(error))
            return
        rest = {name: tensor for name, tensor in state_dict.items() if name not in taken}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _check(
        self, groups: Mapping[str, Mapping[str, Tensor]]
    ) -> tuple[Convention, dict[str, dict[str, Tensor | None]], set[str]]:
        """The convention, each projection's parts by its prefix, and the names that they use."""
        convention, parts, taken, uncalibrated = self._keys, {}, set(), []
        for owner, tensors in groups.items():
            for key, tensor in tensors.items():
                if key in _REFUSED or conventions.is_harmful(owner, key, tensor):
                    raise conventions.unsupported(owner + key)
            keys = conventions.detect(tensors, owner, convention)
            shape = self._shape_of(owner.split(".")[-2].removesuffix("_proj"))
            reader = Reader(tensors, owner, keys, shape)
            parts[owner], convention = reader.parts(), conventions.WRITTEN[keys.name]
            uncalibrated += reader.uncalibrated
            others = conventions.WEIGHT_KEYS - {keys.codes, keys.global_scale}
            taken |= {owner + key for key in (conventions.APPLIED - others) & tensors.keys()}
        warn_of_uncalibrated(uncalibrated, stacklevel=2)
        return convention, parts, taken

    def _take(
        self,
        parts: Sequence[Sequence[Mapping[str, Tensor | None]]],
        keys: Convention,
        assign: bool,
        prefix: str,
    ) -> None:
        given = (t for row in parts for each in row for t in each.values() if t is not None)
        device = next(given, self._stored).device
        if self._stored.is_meta and device.type != "meta":
            if assign:
                self._allocate(device)
            else:
                warnings.warn(
                    f"the experts at {prefix!r} are on the meta device, so loading changes "
                    "nothing; pass assign=True",
                    stacklevel=2,
                )
        elif assign:
            self.to(device)
        elif device.type == "meta" and not self._stored.is_meta:
            raise ValueError(f"the tensors at {prefix!r} are on the meta device, and hold no data")
        if keys != self._keys:
            self._stored.copy_(torch.where(self._stored == 0, 0, self._stored.reciprocal()))
            self._convention, self._kept = keys.name, None
        for expert, row in enumerate(parts):
            if any(row):
                each = zip(self._read(expert), row, self._projections, strict=True)
                self._write(expert, [old.updated(new, self._shape_of(n)) for old, new, n in each])
        self._derive()
