"""The op `experts` as torch knows it. Call it with its problem's `flat()` arguments.

Unlike the matmuls it has an autograd kernel: a module's call that needs no gradient never comes
here, so it does not pay for one.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import experts_cuda, experts_math
from .experts_problem import ARGUMENTS, Experts
from .gradient_ops import depend, keep
from .matmul_ops import define_matmul
from .registry import define


def _gradients(grad: Tensor, *flat: Any) -> tuple[Tensor, Tensor]:
    return experts_math.backward(grad, Experts.from_flat(*flat))


def _new_gradients(grad: Tensor, *flat: Any) -> tuple[Tensor, Tensor]:
    p = Experts.from_flat(*flat)
    return p.x.new_empty(p.x.shape), p.weights.new_empty(p.weights.shape)


# An op, because it reads the routing on the host, which no graph can.
experts_backward = define(
    f"experts_backward(Tensor grad, {ARGUMENTS}) -> (Tensor, Tensor)",
    cpu=_gradients,
    cuda=_gradients,
    fake=_new_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.others = [None if isinstance(value, Tensor) else value for value in inputs]
    keep(ctx, *(value if isinstance(value, Tensor) else None for value in inputs))


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved = zip(ctx.saved_tensors, ctx.others, strict=True)
    flat = [other if tensor is None else tensor for tensor, other in saved]
    p, gradients = Experts.from_flat(*flat), experts_backward(grad, *flat)
    for source in grad, p.x, p.weights:
        if torch.is_grad_enabled() and source.requires_grad:
            gradients = [depend(each, source) for each in gradients]
    return gradients[0], None, gradients[1], *[None] * (len(flat) - 3)


experts = define_matmul(
    Experts, on_cpu=experts_math.forward, on_gpu=experts_cuda.experts, gradient=(_save, _backward)
)
