"""Other libraries leave stale bytes in the padding of swizzled scales. No variant may use them."""

from unittest import mock

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.products import (
    LAYOUTS,
    NAN_SCALE,
    OPS,
    Expected,
    Random,
    cases,
    gpu_cases,
    plainly,
    product,
    run,
)
from tests.nvfp4.variants import backends


def spoil(*operands):
    """Put NaN in the padding, which alone is zero. Returns a check that the scales stay so."""
    scales = [q.scales for q in operands if isinstance(q, nvfp4.QuantizedTensor)]
    for each in scales:
        each[each == 0] = NAN_SCALE
    before = [each.clone() for each in scales]
    return lambda: all(map(torch.equal, scales, before))


@pytest.mark.parametrize("op, device, variant", cases(*OPS))
@pytest.mark.parametrize(
    "m, n, k", [(20, 24, 16), (20, 24, 96), (20, 24, 464), (250, 504, 288), (250, 504, 320)]
)
def test_stale_padding_is_neither_used_nor_changed(op, device, variant, m, n, k):
    random = Random(device)
    a, b = random.left(op, m, k), random.nvfp4(n, k)
    expected, is_unchanged = Expected(a, b), spoil(a, b)
    expected.check(product(op, a, b, variant=variant))
    assert is_unchanged()


@pytest.mark.parametrize("device, variant", backends("grouped_gemm"))
def test_many_groups_of_which_some_have_padding(device, variant):
    """sm100 copies the scales of 128 operands in a launch, and here 137 need it."""
    random = Random(device, guards=False)
    shapes = [(g % 8 * 19, 8 + g % 3 * 64, (32, 96, 64, 160)[g % 4]) for g in range(100)]
    a = [random.nvfp4(m, k, LAYOUTS[g % 3 == 0]) for g, (m, _, k) in enumerate(shapes)]
    b = [random.nvfp4(n, k, LAYOUTS[g % 5 == 0]) for g, (_, n, k) in enumerate(shapes)]
    expected, is_unchanged = list(map(Expected, a, b)), spoil(*a, *b)
    for each, out in zip(expected, run("grouped_gemm", a, b, variant=variant), strict=True):
        each.check(out)
    assert is_unchanged()


@pytest.mark.parametrize("device, variant", backends("dequantize"))
@pytest.mark.parametrize("k", [16, 96])
def test_dequantize_does_not_use_the_padding(device, variant, k):
    q = Random(device).nvfp4(20, k)
    expected = nvfp4.dequantize(q.to("cpu"))
    spoil(q)
    assert torch.equal(nvfp4.dequantize(q, variant=variant).cpu(), expected)


@pytest.mark.parametrize("op, device, variant", gpu_cases("gemm"))
def test_sm100_copies_only_the_scales_that_it_cannot_read(op, device, variant):
    if variant != "sm100":
        pytest.skip("the others read all scales in place")
    random = Random(device)

    def workspace(k, layout):
        a, b = random.nvfp4(20, k), random.nvfp4(136, k, layout)
        with mock.patch("torch.empty", wraps=torch.empty) as empty:
            plainly(op, a, b, variant=variant)
        return sum(c.args[0] for c in empty.call_args_list if c.kwargs["dtype"] == torch.uint8)

    assert workspace(128, "swizzled") == 0
    assert workspace(128, "linear") == 256 * 8
    assert workspace(96, "swizzled") == (128 + 256) * 8
