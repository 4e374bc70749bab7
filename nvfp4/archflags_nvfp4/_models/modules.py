"""The modules that take the place of a model's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._nn.experts import Experts
from .._nn.linear import Linear

# transformers' names for the activations that Experts has.
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLUSquaredActivation": "relu2",
}


def _in_16_bits(forward: Callable[..., Tensor], x: Tensor, *rest: Tensor) -> Tensor:
    """An fp32 model stays one between its layers."""
    if x.dtype != torch.float32 or torch.is_autocast_enabled(x.device.type):
        return forward(x, *rest)
    return forward(x.bfloat16(), *rest).float()


class ModelLinear(Linear, torch.nn.Linear):  # type: ignore[misc]
    """A Linear that is also a torch.nn.Linear, which is how PEFT and others know what to wrap."""

    _is_hf_initialized = True  # or transformers would fill the weight with random values

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype is not torch.float32:  # the usual case, in which each frame counts
            return Linear.forward(self, x)
        return _in_16_bits(super().forward, x)


class ModelExperts(Experts):
    def forward(self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        return _in_16_bits(super().forward, x, topk_ids, topk_weights)


class EveryExpert(ModelExperts):
    """Llama 4 repeats the tokens for each expert, already weighted, and adds the results itself."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        ids = torch.arange(self.num_experts, device=x.device)
        ids = ids.repeat_interleave(len(x) // self.num_experts)[:, None]
        return super().forward(x, ids, torch.ones_like(ids, dtype=torch.float32))


class Fp8Linear(torch.nn.Linear):
    """An FP8 layer of a mixed checkpoint. Each call decodes the weight, and rounds no input.

    It is a torch.nn.Linear for the same reason as ModelLinear.
    """

    KEYS = ("weight", "weight_scale", "weight_scale_inv", "input_scale", "bias")
    _is_hf_initialized = True

    def __init__(self, tensors: Mapping[str, Tensor], prefix: str) -> None:
        torch.nn.Module.__init__(self)
        if others := [prefix + key for key in tensors if key not in self.KEYS]:
            raise ValueError(f"{others[0]} is not supported in an FP8 layer")
        self._scale_key = "weight_scale" if "weight_scale" in tensors else "weight_scale_inv"
        if self._scale_key not in tensors:
            raise ValueError(f"the checkpoint lacks {prefix}weight_scale, which an FP8 layer needs")
        self.out_features, self.in_features = tensors["weight"].shape
        for key, tensor in tensors.items():
            self.register_buffer(key, tensor.clone())
        if "bias" not in tensors:
            self.register_parameter("bias", None)
        scale = tensors[self._scale_key]
        counts = (scale.numel(), 1) if scale.dim() < 2 else scale.shape[:2]
        # One scale for all, for each row, or for each block; a ragged block is 128 wide.
        self._steps = [
            size // count if size % count == 0 else 128
            for size, count in zip(self.weight.shape, counts, strict=True)
        ]
        fits = [-(-size // step) for size, step in zip(self.weight.shape, self._steps, strict=True)]
        if fits != list(counts) or scale.numel() != counts[0] * counts[1]:
            raise ValueError(
                f"{prefix}{self._scale_key} is {tuple(scale.shape)}, which does not fit a weight "
                f"of {tuple(self.weight.shape)}"
            )
        self._counts = tuple(counts)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.get_buffer(self._scale_key).float().view(self._counts)
        for axis, step in enumerate(self._steps):
            if self._counts[axis] > 1:
                scale = scale.repeat_interleave(step, axis).narrow(axis, 0, self.weight.shape[axis])
        bias = self._buffers.get("bias")
        weight = (self.weight.float() * scale).to(x.dtype)
        return torch.nn.functional.linear(x, weight, None if bias is None else bias.to(x.dtype))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Fp8Linear:
        """A cast of the model leaves the stored tensors as they are."""

        def move(tensor: Tensor) -> Tensor:
            probe = fn(tensor.new_empty(0))
            return fn(tensor) if probe.dtype == tensor.dtype else tensor.to(probe.device)

        super()._apply(move, recurse)  # type: ignore[no-untyped-call]
        return self


def is_transposed(module: torch.nn.Module) -> bool:
    """Whether it stores `[in_features, out_features]`, as GPT-2's layers and some experts do."""
    by_name = type(module).__name__ in ("Conv1D", "Llama4TextExperts")
    return by_name or bool(getattr(module, "is_transposed", False))


def linear_shape(module: torch.nn.Module) -> tuple[int, int] | None:
    """`(out_features, in_features)` of a float linear layer."""
    is_linear = isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D"
    if not is_linear or isinstance(module, (Linear, Fp8Linear)):
        return None
    weight: Any = module.weight
    rows, cols = weight.shape
    return (cols, rows) if is_transposed(module) else (rows, cols)


def why_no_product(module: torch.nn.Module) -> str | None:
    """For a subclass of torch's layer with a forward of its own. Falcon's only spells it out."""
    kind = type(module)
    has_own = isinstance(module, torch.nn.Linear) and kind.forward is not torch.nn.Linear.forward
    if has_own and kind.__name__ != "FalconLinear":
        return f"a {kind.__name__} computes more than a product"
    return None


class Stack(NamedTuple):
    """transformers' module for a layer of experts, which holds them in two 3-D parameters."""

    count: int  # type: ignore[assignment]
    hidden: int
    inner: int
    first: str  # the parameter before the activation: "gate_up_proj" or "up_proj"
    transposed: bool
    activation: str | None
    obstacle: str | None  # why Experts cannot take its place
    kind: type[ModelExperts]

    def roles(self) -> tuple[str, ...]:
        return ("gate", "up", "down") if self.first == "gate_up_proj" else ("up", "down")

    def shape(self, role: str) -> tuple[int, int]:
        return (self.hidden, self.inner) if role == "down" else (self.inner, self.hidden)

    def empty(
        self, device: torch.device, convention: str = "modelopt", quantize_input: bool = False
    ) -> Experts:
        assert self.activation is not None
        return self.kind.empty(
            self.count,
            self.hidden,
            self.inner,
            gated="gate" in self.roles(),
            activation=self.activation,
            quantize_input=quantize_input,
            convention=convention,
            device=device,
        )


def stack_of(module: torch.nn.Module) -> Stack | None:
    parameters = dict(module.named_parameters(recurse=False))
    first = "gate_up_proj" if "gate_up_proj" in parameters else "up_proj"
    if any(name not in parameters or parameters[name].dim() != 3 for name in (first, "down_proj")):
        return None
    transposed, is_llama4 = is_transposed(module), type(module).__name__ == "Llama4TextExperts"
    down = parameters["down_proj"]
    count, hidden, inner = (down.mT if transposed else down).shape
    act = type(getattr(module, "act_fn", None)).__name__
    gating = getattr(getattr(module, "_apply_gate", None), "__name__", None)
    obstacles = {
        "its experts have biases or other tensors": len(list(module.parameters())) > 2,
        f"its activation is {act}": act not in _ACTIVATIONS,
        "it has a gating of its own": gating != "_default_apply_gate" and not is_llama4,
        "its gate and up rows are interleaved": not getattr(module, "is_concatenated", True),
        "it has a norm after each expert": getattr(module, "has_post_expert_norm", False),
    }
    obstacle = next((reason for reason, holds in obstacles.items() if holds), None)
    kind = EveryExpert if is_llama4 else ModelExperts
    return Stack(count, hidden, inner, first, transposed, _ACTIVATIONS.get(act), obstacle, kind)
