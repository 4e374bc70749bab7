"""compute-sanitizer on every tile of every variant of `experts`."""

import itertools

import pytest
import torch

from tests.nvfp4.duties import for_each
from tests.nvfp4.mixtures import call, placed, problem
from tests.nvfp4.sanitizer import clean_output
from tests.nvfp4.variants import variants

BATCHES = [(4, 1, 4), (6, 9, 3), (3, 50, 2), (2, 300, 2)]
SIZES = [(144, 80), (128, 1088)]


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_is_clean(tool):
    assert "ran experts" in clean_output(tool, "test_experts_sanitizer")


def exercise(variant):
    def run_case(batch, sizes, quantize_input):
        experts, tokens, top = batch
        p = problem(experts, *sizes, tokens, top, quantize_input=quantize_input)
        p.ids[0, :2] = torch.tensor([-1, experts])
        call(placed(p, "cuda", variant))

    for_each(run_case, itertools.product(BATCHES, SIZES, [False, True]))
    torch.cuda.synchronize()
    print(f"ran experts:{variant}")


if __name__ == "__main__":
    for name in variants("experts"):
        exercise(name)
