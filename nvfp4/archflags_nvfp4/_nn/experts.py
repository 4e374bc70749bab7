"""The mixture-of-experts layer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor

from .._abi.matmul import MAX_GROUPS
from .._arguments import check_tensor, flag, integer
from .._format.constants import BLOCK
from .._format.tensor import QuantizedTensor
from .._ops import experts_ops, experts_problem
from .._ops.calls import is_unobserved
from .._ops.experts_cuda import ExpertsLauncher
from .._ops.gradient import wants_gradient
from .._ops.matmul import activations
from .._ops.quantize import quantize
from . import conventions
from .checkpoint import CheckpointLayer, layer_of, state_of, warn_of_uncalibrated
from .conventions import TERMS
from .experts_holder import ExpertsHolder
from .linear import as_layer
from .parts import checked_scale, is_uncalibrated

Matrix = QuantizedTensor | CheckpointLayer | Tensor


def _as_projection(name: str, w: Matrix) -> CheckpointLayer:
    try:
        is_float = isinstance(w, Tensor) and not isinstance(w, QuantizedTensor)
        layer = as_layer(quantize(w.detach()) if is_float else w)  # type: ignore[union-attr]
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    for field in "bias", *TERMS:
        if getattr(layer, field) is not None:
            raise ValueError(
                f"{name} has a {field}, which Experts cannot apply; make a Linear of each "
                "projection instead"
            )
    if layer.weight.rht:
        raise ValueError(
            f"{name} carries the random Hadamard transform; quantize it with rht=False"
        )
    return layer


def _check_list(name: str, weights: object) -> None:
    if isinstance(weights, Tensor) and weights.dim() != 3:
        raise ValueError(f"{name} is {tuple(weights.shape)}; stack the experts as [E, N, K]")
    if not isinstance(weights, (Tensor, Sequence, torch.nn.ModuleList)):
        raise TypeError(
            f"{name} is a {type(weights).__name__}; pass a list with a QuantizedTensor or a "
            "CheckpointLayer for each expert, or a float tensor [E, N, K]"
        )


class Experts(ExpertsHolder):
    """A mixture of experts with frozen NVFP4 weights, from the router's choices to the output.

    Each expert is `down(activation(gate(x)) * up(x))`, or `down(activation(up(x)))`. The module
    keeps one copy of the weights, in the layout that is fastest on its device. Its state dict is
    always an ordinary NVFP4 checkpoint, with keys such as `0.gate_proj.weight`.

    Args:
        gate, up, down: each a list with a QuantizedTensor or a CheckpointLayer for each expert, or
            a float tensor `[E, N, K]` to quantize. `gate` may be None.
        activation: "silu", "gelu", "gelu_tanh" or "relu2".
        quantize_input: quantize both products' inputs too, with the checkpoint's activation scales
            where it has them. This is what reaches Blackwell's FP4 tensor cores.
    """

    def __init__(
        self,
        gate: Sequence[Matrix] | Tensor | None,
        up: Sequence[Matrix] | Tensor,
        down: Sequence[Matrix] | Tensor,
        activation: str = "silu",
        quantize_input: bool = False,
    ) -> None:
        lists = {"up": up, "down": down} if gate is None else {"gate": gate, "up": up, "down": down}
        for name, weights in lists.items():
            _check_list(name, weights)
        if len({len(weights) for weights in lists.values()}) > 1 or len(up) == 0:
            counts = ", ".join(f"{name} has {len(weights)}" for name, weights in lists.items())
            raise ValueError(f"{counts} experts; all need the same number, and at least one")
        first = _as_projection("up[0]", up[0])
        w, gated = first.weight, gate is not None
        self._build(
            len(up), w.cols, w.rows, gated, activation, quantize_input, first.convention, w.device
        )
        self._set((i, [weights[i] for weights in lists.values()]) for i in range(len(up)))

    @classmethod
    def empty(
        cls,
        num_experts: int,
        hidden_size: int,
        intermediate_size: int,
        *,
        gated: bool = True,
        activation: str = "silu",
        quantize_input: bool = False,
        convention: str = "modelopt",
        device: torch.device | str | int | None = None,
    ) -> Experts:
        """A layer to fill with `set_expert` or `load_state_dict`. An unset expert gives NaN."""
        self, place = cls.__new__(cls), torch.empty(0, device=device).device
        sizes = (
            integer("num_experts", num_experts),
            integer("hidden_size", hidden_size),
            integer("intermediate_size", intermediate_size),
        )
        self._build(*sizes, flag("gated", gated), activation, quantize_input, convention, place)
        return self

    def _build(
        self,
        experts: int,
        hidden: int,
        inner: int,
        gated: bool,
        activation: str,
        quantize_input: bool,
        convention: str,
        device: torch.device,
    ) -> None:
        super().__init__()
        if not 1 <= experts <= MAX_GROUPS:
            raise ValueError(f"there are {experts} experts; a layer has from 1 to {MAX_GROUPS}")
        if min(hidden, inner) < 0 or hidden % BLOCK or inner % BLOCK:
            raise ValueError(
                f"the hidden size is {hidden} and the intermediate size is {inner}; pad each to a "
                f"multiple of {BLOCK}"
            )
        experts_problem.check_activation(activation)
        self.num_experts, self.hidden_size, self.intermediate_size = experts, hidden, inner
        self._projections = ("gate", "up", "down") if gated else ("up", "down")
        self._activation, self._quantize_input = activation, flag("quantize_input", quantize_input)
        self._convention = conventions.named(convention, conventions.WRITTEN).name
        self._calibrated, self._disputed = set(), set()
        self._allocate(device)

    @property
    def activation(self) -> str:
        return self._activation

    @property
    def gated(self) -> bool:
        return "gate" in self._projections

    @property
    def quantize_input(self) -> bool:
        return self._quantize_input

    def set_expert(self, index: int, gate: Matrix | None, up: Matrix, down: Matrix) -> None:
        """Copy one expert's weights in, from any device."""
        if (gate is not None) != self.gated:
            raise ValueError(f"this layer has {'a' if self.gated else 'no'} gate; pass the same")
        self._set([(self._index(index), [up, down] if gate is None else [gate, up, down])])

    def get_expert(
        self, index: int
    ) -> tuple[CheckpointLayer | None, CheckpointLayer, CheckpointLayer]:
        """Copies of one expert's gate, up and down."""
        *gate, up, down = (layer_of(s, None, self._keys) for s in self._read(self._index(index)))
        return gate[0] if gate else None, up, down

    def _index(self, index: int) -> int:
        index = integer("index", index)
        if not 0 <= index < self.num_experts:
            raise IndexError(f"there is no expert {index}; they are 0 to {self.num_experts - 1}")
        return index

    def _set(self, experts: Iterable[tuple[int, Sequence[Matrix]]]) -> None:
        uncalibrated = []
        for index, matrices in experts:
            states = []
            for projection, w in zip(self._projections, matrices, strict=True):
                name, shape = f"{projection}[{index}]", self._shape_of(projection)
                layer = _as_projection(name, w)
                if (layer.weight.rows, layer.weight.cols) != shape:
                    raise ValueError(
                        f"{name} is {layer.weight.rows} x {layer.weight.cols}; in this layer it "
                        f"must be {shape[0]} x {shape[1]}, as [out_features, in_features]"
                    )
                state = state_of(layer)
                if state.input_scale is not None and is_uncalibrated(state.input_scale):
                    uncalibrated.append(f"{name}.input_scale")
                    state = state._replace(input_scale=None, inverse_input_scale=None)
                elif state.input_scale is not None:
                    scale = checked_scale(f"{name}.input_scale", state.input_scale)
                    state = state._replace(input_scale=scale)
                states.append(state)
            self._write(index, states)
        self._derive()
        warn_of_uncalibrated(uncalibrated, stacklevel=3)
        self._check_input_scales()

    def forward(self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        """For bf16 or fp16 `x` `[..., hidden]`, the sum of its experts' results by their weights.

        Both others are `[..., top]`. An id that is none of the experts adds nothing.
        """
        if self._disputed:
            self._check_input_scales()
        check_tensor("x", x)
        check_tensor("topk_ids", topk_ids)
        check_tensor("topk_weights", topk_weights)
        x = activations(x, "gemm")
        if is_unobserved(x, topk_ids, topk_weights) and x.is_cuda and (run := self._launcher()):
            return cast(ExpertsLauncher, run)(x, topk_ids, topk_weights)
        for source in x, topk_weights:
            wants_gradient(source)  # it refuses forward mode
        p = experts_problem.Experts(x, topk_ids, topk_weights, self._layer())
        out: Tensor = experts_ops.experts(*p.flat())
        return out

    def _new_launcher(self) -> ExpertsLauncher:
        layer = self._layer()
        layer.check()
        return ExpertsLauncher(layer)

    def extra_repr(self) -> str:
        return (
            f"num_experts={self.num_experts}, hidden_size={self.hidden_size}, "
            f"intermediate_size={self.intermediate_size}, gated={self.gated}, "
            f"activation={self._activation!r}, quantize_input={self._quantize_input}"
        )


Experts.__module__ = "archflags_nvfp4"  # pickles hold this name
