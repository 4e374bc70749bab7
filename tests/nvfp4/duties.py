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


def _sm100_takes(p):
    return p.k % 32 == 0 and p.n % 8 == 0 and p.splits <= 1


TAKES = {"sm100": _sm100_takes}


def _problems(a, b, splits=None, columnwise=False, **_):
    def stored(groups):
        return [each[columnwise] if isinstance(each, tuple) else each for each in groups]

    is_grouped = isinstance(a, list)
    for left, right in zip(stored(a), stored(b), strict=True) if is_grouped else [(a, b)]:
        if not is_grouped or left.rows * right.rows * right.cols > 0:
            yield Problem(left.rows, right.rows, right.cols, splits or 0)


def must_take(variant, a, b, **options):
    """`a`, `b` and `options` are the op's arguments."""
    return variant not in TAKES or all(map(TAKES[variant], _problems(a, b, **options)))


@contextlib.contextmanager
def on_duty(variant, a, b, **options):
    """Let a refusal fail the test if the variant must take the problem, and skip it if not."""
    try:
        yield
    except nvfp4.NoVariantError as error:
        if must_take(variant, a, b, **options):
            raise
        pytest.skip(str(error))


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
