"""Random layers of experts, and the fp64 evaluation that every variant must match."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._format.constants import AMAX_PER_GLOBAL_SCALE, BLOCK
from .._format.layout import from_linear
from .._format.reference import TensorScale, decode, round_rows
from .._format.tensor import Operand
from .._ops import experts_cuda, experts_ops
from .._ops.experts_problem import Experts, Layer
from .._ops.stack import Stack

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": lambda x: x * x.sigmoid(),
    "gelu": lambda x: x / 2 * (1 + (x / math.sqrt(2)).erf()),
    "gelu_tanh": lambda x: x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()),
    "relu2": lambda x: x.clamp(min=0) ** 2,
}


def _random_stack(random: torch.Generator, shape: tuple[int, int], rows: int, cols: int) -> Stack:
    """`shape` is that of the global scales, which keep a product near the size of its input."""
    factors = (0.5 + torch.rand(shape, generator=random)) / (4 * math.sqrt(max(cols, 1)))
    stack = Stack.blank(factors, rows, cols, packed=False)
    assert stack.scales is not None
    scales = torch.zeros(shape[0], stack.padded_rows, cols // BLOCK, dtype=torch.uint8)
    stack.data[:, : shape[1] * rows].random_(0, 256, generator=random)
    scales[:, : shape[1] * rows].random_(0x28, 0x48, generator=random)
    stack.scales.copy_(from_linear(scales.flatten(0, 1), "swizzled").view(stack.scales.shape))
    return stack


def random_problem(
    random: torch.Generator,
    experts: int,
    hidden: int,
    inner: int,
    tokens: int,
    top: int,
    dtype: torch.dtype = torch.bfloat16,
    activation: str = "silu",
    gated: bool = True,
    quantize_input: bool = False,
    stored: str | None = None,
) -> Experts:
    """On the CPU. With `stored`, "scales" or "divisors", two in three input scales are given."""
    gate_up = _random_stack(random, (experts, 1 + gated), inner, hidden)
    down = _random_stack(random, (experts, 1), hidden, inner)
    scales = None
    if stored is not None:
        scales = (2 + 8 * torch.rand(experts, 2, generator=random)) / AMAX_PER_GLOBAL_SCALE
        scales = 1 / scales if stored == "divisors" else scales
        scales.view(-1)[2::3] = 0
    return Experts(
        torch.randn(tokens, hidden, generator=random).to(dtype),
        torch.randint(experts, (tokens, top), generator=random),
        0.1 + torch.rand(tokens, top, generator=random),
        Layer(gate_up, down, activation, quantize_input, scales, stored == "divisors"),
    )


def prepared(layer: Layer, variant: str | None) -> Layer:
    """With its weights packed if the variant reads them so."""
    if layer.quantize_input or not experts_cuda.reads_packed(layer.device, variant):
        return layer
    return layer._replace(gate_up=layer.gate_up.converted(True), down=layer.down.converted(True))


def run(*flat: Any, variant: str | None) -> Tensor:
    p = Experts.from_flat(*flat)
    p.layer, p.variant = prepared(p.layer, variant), variant
    out: Tensor = experts_ops.experts(*p.flat())
    return out


def _products(
    stack: Stack, of_rows: Tensor, rows: Tensor, slack: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each row times its expert's, without the global scales, and how far a kernel may be off.

    That is what fp32 sums may lose, and what follows from the rows' own `slack`.
    """
    assert stack.scales is not None
    height = stack.matrices * stack.rows
    sums, limits = rows.new_empty(2, len(rows), height)
    off = 2**-19 * rows.abs() + (0 if slack is None else slack)
    for expert in set(of_rows.tolist()):
        w = Operand(stack.data[expert], stack.scales[expert], stack.global_scales, "swizzled")
        own, matrix = of_rows == expert, decode(w)[:height].double().T
        sums[own], limits[own] = rows[own] @ matrix, off[own] @ matrix.abs()
    return sums, limits + 2**-17 * sums.abs()  # tensor cores round toward zero


def expected(p: Experts) -> tuple[Tensor, Tensor]:
    """For a problem on the CPU, the result in fp64 and how far from it each output may lie.

    The intermediates are rounded as docs/experts.md says. One that is so near a boundary that an
    fp32 error could carry it across may go either way. No other gets any slack.
    """
    layer, dtype = p.layer, p.x.dtype
    tokens, places = ((p.ids >= 0) & (p.ids < layer.experts)).nonzero(as_tuple=True)
    of_rows, rows = p.ids[tokens, places].long(), p.x[tokens]

    def scale_of(values: Tensor, product: int) -> TensorScale:
        stored = None if layer.input_scales is None else layer.input_scales[of_rows, product]
        return TensorScale.of_rows(values, stored, layer.input_scales_divide)

    factors = layer.gate_up.global_scales[of_rows].double()
    if layer.quantize_input:
        scale = scale_of(rows, 0)
        rows, factors = round_rows(rows, scale), factors * scale.decode
    sums, slack = _products(layer.gate_up, of_rows, rows.double())
    by_matrix = partial(torch.unflatten, dim=1, sizes=(layer.gate_up.rows, layer.gate_up.matrices))

    def hidden(*signs: int) -> Tensor:
        """With the errors of the activation, of gate's sums and of up's in these directions."""
        both = by_matrix(sums) + by_matrix(slack) * torch.tensor(signs[1:])
        both = (both.bfloat16() if layer.quantize_input else both) * factors[:, None]
        values = _ACTIVATIONS[layer.activation](both[..., 0]) * both[..., 1:].prod(-1)
        # The second term is for GELU, whose 1 + erf(x) cancels below zero.
        moved = values + signs[0] * (2**-18 * values.abs() + 2**-22 * both.prod(-1).abs())
        if not layer.quantize_input:
            return moved.to(dtype).double()
        scale = scale_of(values, 1)
        return round_rows(moved, scale).double() * scale.decode

    errors = 1 + layer.gate_up.matrices
    middle = hidden(*[0] * errors)
    slack_of_hidden = torch.zeros_like(middle)
    for signs in itertools.product((-1, 1), repeat=errors):
        slack_of_hidden = slack_of_hidden.maximum((hidden(*signs) - middle).abs())

    addends, limits = (
        each * layer.down.global_scales[of_rows]
        for each in _products(layer.down, of_rows, middle, slack_of_hidden)
    )
    limits += _rounding(addends, limits, torch.bfloat16 if layer.quantize_input else dtype)
    weights, zeros = p.weights[tokens, places, None].double(), addends.new_zeros(p.x.shape)
    out = zeros.index_add(0, tokens, addends * weights)
    limit = zeros.index_add(0, tokens, limits * weights.abs())
    return out, limit + _rounding(out, limit, dtype)


def _rounding(values: Tensor, slack: Tensor, dtype: torch.dtype) -> Tensor:
    info = torch.finfo(dtype)
    return info.eps / 2 * (values.abs() + slack).clamp(min=info.tiny)
