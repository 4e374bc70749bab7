"""The tests' own rule for refusals: a variant that refuses what it must take fails."""

from unittest import mock

import pytest

import archflags_nvfp4 as nvfp4
from tests.nvfp4.duties import for_each, must_take
from tests.nvfp4.products import OPS, Random, plainly, product


def outcome_of_refusing(op, variant, n=24, k=64, **options):
    random = Random("cpu", guards=False)
    a, b = random.left(op, 5, k), random.nvfp4(n, k)
    with (
        mock.patch.object(nvfp4, op, side_effect=nvfp4.NoVariantError("no")),
        pytest.raises((nvfp4.NoVariantError, pytest.skip.Exception)) as raised,
    ):
        product(op, a, b, variant=variant, call=plainly, **options)
    return "fails" if raised.type is nvfp4.NoVariantError else "is skipped"


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("variant", [None, "portable", "sm90", "sm12x", "one that is new"])
def test_most_variants_may_refuse_nothing(op, variant):
    assert outcome_of_refusing(op, variant, n=1, k=16) == "fails"


@pytest.mark.parametrize("op", ["gemm", "grouped_gemm"])
def test_sm100_may_refuse_only_what_its_limits_name(op):
    assert outcome_of_refusing(op, "sm100") == "fails"
    assert outcome_of_refusing(op, "sm100", n=12) == "is skipped"
    assert outcome_of_refusing(op, "sm100", k=48) == "is skipped"
    assert outcome_of_refusing("gemm", "sm100", splits=1) == "fails"
    assert outcome_of_refusing("gemm", "sm100", splits=2) == "is skipped"


def test_sm90_may_refuse_only_unequal_groups_and_an_empty_k():
    random = Random("cpu", guards=False)
    a, none, w = random.nvfp4(5, 64), random.nvfp4(0, 64), random.nvfp4(24, 64)
    assert must_take("grouped_gemm", "sm90", [a, a, none], [w, w, a])
    assert not must_take("grouped_gemm", "sm90", [a, a], [w, a])
    assert not must_take("grouped_gemm", "sm90", [a, random.nvfp4(5, 0)], [w, random.nvfp4(24, 0)])
    assert outcome_of_refusing("grouped_linear", "sm90", k=0) == "is skipped"
    assert outcome_of_refusing("linear", "sm90", k=0) == "fails"


def test_a_skipped_case_does_not_hide_a_failing_one():
    def check(value):
        assert value != "wrong"
        pytest.skip("refused")

    with pytest.raises((AssertionError, pytest.skip.Exception)) as raised:
        for_each(check, [["refused"], ["wrong"]])
    assert raised.type is AssertionError
