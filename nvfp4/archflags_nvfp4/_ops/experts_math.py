"""A layer of experts in plain torch: the CPU's forward pass, and every device's backward pass.

Both read the routing on the host, and decode one expert at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from .._format.reference import TensorScale, round_rows
from .experts_problem import Experts, Layer
from .gradient_ops import values

_aten = torch.ops.aten

# Each with its backward pass, which takes the gradient and then the input.
_ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "silu": (functional.silu, _aten.silu_backward),
    "gelu": (functional.gelu, _aten.gelu_backward),
    "gelu_tanh": (
        partial(functional.gelu, approximate="tanh"),
        partial(_aten.gelu_backward, approximate="tanh"),
    ),
    "relu2": (lambda x: x.relu().square(), lambda grad, x: 2 * x.relu() * grad),
}


def _times(left: Tensor, right: Tensor) -> Tensor:
    with torch.autocast(left.device.type, enabled=False):
        return (left.to(right.dtype) @ right).float()


class _Pass:
    """Rows of `x` through one expert, up to its last product. Products take `dtype`."""

    def __init__(self, layer: Layer, expert: int, x: Tensor, dtype: torch.dtype) -> None:
        self._activate, self._activate_backward = _ACTIVATIONS[layer.activation]
        self._first = [values(w, dtype) for w in layer.gate_up.read(expert)]
        [self.down] = [values(w, dtype) for w in layer.down.read(expert)]
        stored = (None, None) if layer.input_scales is None else layer.input_scales[expert]

        if layer.quantize_input:
            scale = TensorScale.of_rows(x, stored[0], layer.input_scales_divide)
            rows = round_rows(x, scale) * scale.decode
            # The kernels round these sums before they apply either global scale.
            factors = [scale.decode * each for each in layer.gate_up.global_scales[expert]]
            self._gate, *self._up = (
                (_times(rows, w.T) / factor).bfloat16() * factor
                for w, factor in zip(self._first, factors, strict=True)
            )
        else:
            self._gate, *self._up = (_times(x, w.T) for w in self._first)

        hidden = self._activate(self._gate)
        hidden = hidden * self._up[0] if self._up else hidden
        if layer.quantize_input:
            scale = TensorScale.of_rows(hidden, stored[1], layer.input_scales_divide)
            self.hidden = round_rows(hidden, scale) * scale.decode
        else:
            self.hidden = hidden.to(x.dtype)

    def input_gradient(self, of_hidden: Tensor) -> Tensor:
        if not self._up:
            return _times(self._activate_backward(of_hidden, self._gate), self._first[0])
        of_gate = self._activate_backward(of_hidden * self._up[0], self._gate)
        of_up = of_hidden * self._activate(self._gate)
        return _times(of_gate, self._first[0]) + _times(of_up, self._first[1])


def _rows(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(0).flatten(0, -2)


def _passes(p: Experts, dtype: torch.dtype) -> Iterator[tuple[tuple[Tensor, Tensor], _Pass]]:
    """Each expert that has rows, with their tokens and their places in `topk_ids`."""
    x, ids = _rows(p.x), _rows(p.ids)
    for expert in sorted(set(ids.flatten().tolist()) & set(range(p.layer.experts))):
        tokens, places = (ids == expert).nonzero(as_tuple=True)
        yield (tokens, places), _Pass(p.layer, expert, x[tokens], dtype)


def _accumulate(sums: Tensor, tokens: Tensor, addends: Tensor) -> None:
    """A token may come twice. On a GPU, index_add_ would then add in any order."""
    if sums.is_cpu:
        sums.index_add_(0, tokens, addends)
    else:
        sums.index_put_((tokens,), addends, accumulate=True)


@torch.no_grad()
def forward(p: Experts, out: Tensor) -> None:
    weights, sums = _rows(p.weights), torch.zeros_like(_rows(out), dtype=torch.float32)
    for pairs, each in _passes(p, torch.float32):
        _accumulate(sums, pairs[0], _times(each.hidden, each.down.T) * weights[pairs][:, None])
    out.copy_(sums.view(out.shape))


@torch.no_grad()
def backward(grad: Tensor, p: Experts) -> tuple[Tensor, Tensor]:
    """The gradients of `x` and of `topk_weights`. They pass straight through each rounding."""
    weights, grad = _rows(p.weights), _rows(grad)
    of_x, of_weights = (t.new_zeros(t.shape, dtype=torch.float32) for t in (grad, weights))
    for pairs, each in _passes(p, p.x.dtype):
        of_hidden = _times(grad[pairs[0]], each.down)
        of_weights[pairs] = (of_hidden * each.hidden).sum(1)
        _accumulate(of_x, pairs[0], each.input_gradient(of_hidden * weights[pairs][:, None]))
    return of_x.view(p.x.shape).to(p.x.dtype), of_weights.view(p.weights.shape).to(weights.dtype)
