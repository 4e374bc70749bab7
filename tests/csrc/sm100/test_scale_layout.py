"""The layout of the scales that the launch passes is the one that CUTLASS would derive."""

import pytest
import torch

from archflags_nvfp4._format.layout import scales_shape, to_linear
from tests.csrc.sm100.host import TILES


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize(
    "shape", [(1, 8, 32), (127, 136, 96), (128, 256, 64), (129, 8, 480), (385, 264, 1056)], ids=str
)
@pytest.mark.parametrize("name", ["a", "b"])
def test_scale_layout_is_cutlasss(host, tile, shape, name):
    rows, k = shape["ab".index(name)], shape[2]
    theirs, ours, size = host.shapes(tile, shape).scale_offsets(name)
    padded = scales_shape(rows, k, "swizzled")
    assert size == padded[0] * padded[1]
    assert torch.equal(ours, theirs)
    assert torch.equal(to_linear(torch.arange(size).view(padded), rows, k, "swizzled"), theirs)
