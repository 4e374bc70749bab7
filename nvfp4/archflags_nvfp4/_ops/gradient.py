"""The matmuls have no gradient, so a backward pass that reaches one must fail.

A result that merely left the graph would not do: a residual connection would carry the backward
pass around it, and every earlier layer would get a wrong gradient with no error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from .registry import define


def _refuse(*_: object) -> NoReturn:
    raise RuntimeError(
        "the backward pass reached an NVFP4 matmul, which has no gradient; detach its inputs to "
        "stop the gradient there, or call it from your own torch.autograd.Function"
    )


def _fake_gradient(grad: Tensor, shape: Sequence[int]) -> Tensor:
    return grad.new_empty(shape)


def _copy(out: Tensor, source: Tensor) -> Tensor:
    return out.clone()


def _save_shape(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.shape = inputs[1].shape


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad, _refuse_gradient(grad, ctx.shape)


# An op, because torch.compile traces the backward pass even of a model that never runs one.
_refuse_gradient = define(
    "refuse_gradient(Tensor grad, SymInt[] shape) -> Tensor",
    cpu=_refuse,
    cuda=_refuse,
    fake=_fake_gradient,
)
_depend = define(
    "depend(Tensor out, Tensor source) -> Tensor",
    cpu=_copy,
    cuda=_copy,
    fake=_copy,
    gradient=(_save_shape, _backward),
)


def without_gradient(out: Tensor, *sources: Tensor | None) -> Tensor:
    """`out`, in the graph of each source that wants a gradient. Under no_grad it costs nothing."""
    if torch.is_grad_enabled():
        for source in sources:
            if source is not None and source.requires_grad:
                out = _depend(out, source)
    return out
