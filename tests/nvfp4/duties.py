"""Which problems each matmul variant must take, as docs/matmul.md promises.

A variant that is forced takes every problem, unless it is listed here. A test skips a refusal only
if this file allows it, so a variant that refuses too much fails.
"""

import contextlib
from typing import NamedTuple

import pytest

import archflags_nvfp4 as nvfp4


class Problem(NamedTuple):
    """One product. A grouped call has one for each group."""

    m: int
    n: int
    k: int
    splits: int

    @property
    def has_terms(self):
        return self.m * self.n * self.k > 0


def _sm100_takes(problems):
    return all(p.k % 32 == 0 and p.n % 8 == 0 and p.splits <= 1 for p in problems if p.has_terms)


TAKES = {
    "gemm:sm100": _sm100_takes,
    "grouped_gemm:sm100": _sm100_takes,
    "grouped_gemm:sm90": lambda problems: len({(p.n, p.k) for p in problems if p.m * p.n}) <= 1,
    "grouped_linear:sm90": lambda problems: problems[0].k > 0,
}


def _problems(op, a, b, splits=None, columnwise=False, **_):
    def stored(groups):
        return [each[columnwise] if isinstance(each, tuple) else each for each in groups]

    right = stored(b) if op.startswith("grouped") else [b]
    rows = [q.rows for q in stored(a)] if op == "grouped_gemm" else [1] * len(right)
    return [Problem(m, w.rows, w.cols, splits or 0) for m, w in zip(rows, right, strict=True)]


def must_take(op, variant, a, b, **options):
    """`a`, `b` and `options` are the op's arguments."""
    takes = TAKES.get(f"{op}:{variant}")
    return takes is None or takes(_problems(op, a, b, **options))


@contextlib.contextmanager
def on_duty(op, variant, a, b, **options):
    """Let a refusal fail the test if the variant must take the problem, and skip it if not."""
    try:
        yield
    except nvfp4.NoVariantError as error:
        if must_take(op, variant, a, b, **options):
            raise
        pytest.skip(str(error))


def must_take_layer(variant, layer):
    """For `experts`, with the weights packed or not as the variant reads them."""
    if variant == "sm90":
        return not layer.quantize_input
    if variant == "sm100":
        return layer.quantize_input and layer.down.rows % 64 == 0 and layer.down.cols % 64 == 0
    return layer.quantize_input or variant not in ("sm12x", "sm12x_emulated")


def for_each(check, cases):
    """`check(*case)` for every case. One that is skipped must not hide those after it."""
    cases, skips = list(cases), []
    for case in cases:
        try:
            check(*case)
        except pytest.skip.Exception as skip:
            skips.append(skip)
    if len(skips) == len(cases):
        raise skips[0]
