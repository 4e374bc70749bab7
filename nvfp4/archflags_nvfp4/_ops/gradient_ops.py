"""Ops that return a copy of a matmul's result, and give one of its sources a gradient.

The matmul ops have no autograd kernel, which every call would pay for on the host. Being ops, these
keep their backward pass in compiled graphs and exported programs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._format.matmul_reference import group_rows
from .._format.tensor import Operand
from . import pack, quantize_ops
from .matmul_problems import flatten, unflatten
from .quantize_problems import Dequantize
from .registry import Kernel, define


def _copy(out: Tensor, *_: object) -> Tensor:
    return out.clone()


def _define(schema: str, save: Kernel, gradient: Kernel) -> Kernel:
    """The schema starts `(Tensor out, Tensor source`. `gradient(ctx, grad)` is the source's."""

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        # torch wants a list of None for each list of tensors.
        ctx.rest = [len(v) if _is_tensor_list(v) else None for v in inputs[2:]]
        save(ctx, *inputs[1:])

    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        return grad, gradient(ctx, grad), *(n and [None] * n for n in ctx.rest)

    op = define(schema, cpu=_copy, cuda=_copy, fake=_copy, gradient=(setup, backward))

    class ForTransforms(torch.autograd.Function):
        """torch.func cannot use an op's backward pass."""

        generate_vmap_rule = True
        forward, setup_context = staticmethod(_copy), staticmethod(setup)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
            return grads[0], gradient(ctx, grads[0]), *[None] * len(ctx.rest)

    def attach(*args: Any) -> Any:
        if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
            return ForTransforms.apply(*args)  # type: ignore[no-untyped-call]
        return op(*args)

    return attach


def _is_tensor_list(value: object) -> bool:
    return isinstance(value, list) and isinstance(value[0], Tensor)


def keep(ctx: Any, *tensors: Tensor | None) -> None:
    """Autograd refuses to save an inference tensor, such as a layer's read-only `weight.data`."""
    ctx.save_for_backward(
        *(t.clone() if t is not None and t.is_inference() else t for t in tensors)
    )


def values(q: Operand, dtype: torch.dtype, rht: bool = False) -> Tensor:
    assert q.scales is not None
    problem = Dequantize(q.data, q.scales, q.global_scale, q.layout, dtype=dtype, rht=rht)
    result: Tensor = quantize_ops.dequantize(*problem)
    return result


def _save_other(ctx: Any, source: Tensor, *other: Any) -> None:
    data, scales, global_scale, ctx.layout, ctx.rows, ctx.cols, ctx.rht, ctx.is_right = other
    keep(ctx, data, scales, global_scale)


def _operand_gradient(ctx: Any, grad: Tensor) -> Tensor:
    data, scales, global_scale = ctx.saved_tensors
    other = pack.plain(Operand(data, scales, global_scale, ctx.layout), ctx.rows, ctx.cols)
    return (grad.T if ctx.is_right else grad) @ values(other, grad.dtype, ctx.rht)


# `source` is one operand of the product, and the arguments after it are the other.
operand = _define(
    "with_operand_gradient(Tensor out, Tensor source, Tensor data, Tensor? scales, "
    "Tensor global_scale, str layout, SymInt rows, SymInt cols, bool rht, bool is_right) -> Tensor",
    _save_other,
    _operand_gradient,
)


def _save_shape(ctx: Any, source: Tensor) -> None:
    ctx.shape, ctx.dtype = source.shape, source.dtype


bias = _define(
    "with_bias_gradient(Tensor out, Tensor source) -> Tensor",
    _save_shape,
    lambda ctx, grad: grad.to(ctx.dtype).sum_to_size(ctx.shape),
)


def _new_grouped_gradient(grad: Tensor, sizes: Tensor, data: list[Tensor], *_: object) -> Tensor:
    return grad.new_zeros(grad.shape[0], 2 * data[0].shape[1])


def _grouped_product(grad: Tensor, sizes: Tensor, *weights: Any) -> Tensor:
    out = _new_grouped_gradient(grad, sizes, *weights)
    operands = unflatten(*weights)
    for group, rows in group_rows(sizes, grad.shape[0]):
        out[rows] = grad[rows] @ values(operands[group], grad.dtype)
    return out


# An op, because it reads the sizes on the host, which no graph can.
_grouped_linear_backward = define(
    "grouped_linear_backward(Tensor grad, Tensor group_sizes, Tensor[] w, Tensor[] scales, "
    "Tensor[] global_scales, bool[] swizzled) -> Tensor",
    cpu=_grouped_product,
    cuda=_grouped_product,
    fake=_new_grouped_gradient,
)


def _save_groups(ctx: Any, source: Tensor, sizes: Tensor, *weights: Any) -> None:
    data, scales, global_scales, ctx.swizzled = weights
    keep(ctx, sizes, *data, *scales, *global_scales)


def _groups_gradient(ctx: Any, grad: Tensor) -> Tensor:
    (sizes, *saved), n = ctx.saved_tensors, len(ctx.swizzled)
    weights = unflatten(saved[:n], saved[n : 2 * n], saved[2 * n :], ctx.swizzled)
    result: Tensor = _grouped_linear_backward(grad, sizes, *flatten(weights))
    return depend(result, grad) if torch.is_grad_enabled() and grad.requires_grad else result


groups = _define(
    "with_grouped_gradient(Tensor out, Tensor source, Tensor group_sizes, Tensor[] w, "
    "Tensor[] scales, Tensor[] global_scales, bool[] swizzled) -> Tensor",
    _save_groups,
    _groups_gradient,
)


def _refuse(*_: object) -> NoReturn:
    raise RuntimeError(
        "the backward pass reached an NVFP4 op that has no gradient: the backward pass of "
        "grouped_linear or Experts, or a matmul that an older release exported; export it again, "
        "or detach its inputs"
    )


def _fake_gradient(grad: Tensor, shape: Sequence[int]) -> Tensor:
    return grad.new_empty(shape)


# An op, because torch.compile traces the backward pass even of a model that never runs one.
_refuse_gradient = define(
    "refuse_gradient(Tensor grad, SymInt[] shape) -> Tensor",
    cpu=_refuse,
    cuda=_refuse,
    fake=_fake_gradient,
)
# A result that merely left the graph would not do: a residual connection would carry the backward
# pass around it, and every earlier layer would get a wrong gradient with no error.
depend = _define(
    "depend(Tensor out, Tensor source) -> Tensor",
    _save_shape,
    lambda ctx, grad: _refuse_gradient(grad, ctx.shape),
)
