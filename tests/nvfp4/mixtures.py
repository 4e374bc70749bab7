"""Layers of experts between NaN guard regions, and the check against their fp64 evaluation."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._ops import experts_ops
from archflags_nvfp4._ops.experts_problem import Experts
from archflags_nvfp4._selftest.experts import expected, prepared, random_problem
from tests.nvfp4.duties import must_take_layer
from tests.nvfp4.products import guarded, guarded_allocations


def problem(experts, hidden, inner, tokens, top, seed=0, **options):
    """On the CPU, with random routing."""
    random = torch.Generator().manual_seed(seed)
    return random_problem(random, experts, hidden, inner, tokens, top, **options)


def with_runs(sizes, hidden, inner, **options):
    """Expert i gets `sizes[i]` tokens, from all over the batch."""
    p = problem(len(sizes), hidden, inner, sum(sizes), 1, **options)
    order = torch.randperm(sum(sizes), generator=torch.Generator().manual_seed(0))
    p.ids = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))[order, None]
    return p


def each_tensor(change, p):
    return Experts.from_flat(*(change(v) if isinstance(v, torch.Tensor) else v for v in p.flat()))


def placed(p, device, variant):
    """The problem on the device, for the variant. The test is skipped if that may refuse it."""
    p = each_tensor(lambda tensor: tensor.to(device, copy=True), p)
    p.layer, p.variant = prepared(p.layer, variant), variant
    if not must_take_layer(variant, p.layer):
        [choice] = nvfp4.which(lambda: call(p))
        if choice.variant is None:
            pytest.skip(choice.reasons[variant])
    return p


def call(p):
    return experts_ops.experts(*p.flat())


def run(p, device, variant):
    p = each_tensor(guarded, placed(p, device, variant))
    with guarded_allocations():
        return call(p)


def check(out, p):
    out, (values, limit) = out.cpu(), expected(p)
    assert (out.shape, out.dtype) == (p.x.shape, p.x.dtype) and out.is_contiguous()
    right = torch.where(values.isnan(), out.isnan(), (out - values).abs() <= limit)
    if not right.all():
        first = tuple((~right).nonzero()[0].tolist())
        pytest.fail(
            f"{int((~right).sum())} of {right.numel()} outputs, in {int((~right).any(1).sum())} "
            f"tokens, differ from the fp64 evaluation; at {first} it is {out[first].item()}, not "
            f"{values[first].item()} within {limit[first].item()}"
        )
