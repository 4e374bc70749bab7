"""The arguments that the launch passes give the right product in CUTLASS's reference GEMM."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._format.layout import scales_shape, to_linear
from archflags_nvfp4._format.reference import decode
from archflags_nvfp4._format.tensor import operand as as_operand
from tests.csrc.sm100.host import DTYPES, FAULTS, TILES, Host, build, stored
from tests.tools import ROOT


def operand(rows, cols, magnitude, seed):
    """Blocks of very different size, so that a neighbour's scale gives a very different result."""
    generator = torch.Generator().manual_seed(seed)
    sizes = 2.0 ** torch.randint(-4, 1, (rows, cols // 16), generator=generator)
    values = torch.randn(rows, cols, generator=generator) * sizes.repeat_interleave(16, 1)
    return nvfp4.quantize(values * magnitude)


def exact(q):
    return decode(as_operand(q)).double() * q.global_scale.double()


def wrong_outputs(host, tile, shapes, dtype=torch.bfloat16, with_bias=False, fault=None):
    """How many outputs differ from an fp64 product by more than their rounding."""
    a = [operand(m, k, 300.0 / (g + 1), g) for g, (m, _, k) in enumerate(shapes)]
    b = [operand(n, k, 0.02, 1000 + g) for g, (_, n, k) in enumerate(shapes)]
    outs = [torch.full((m, n), torch.nan, dtype=dtype) for m, n, _ in shapes]
    bias = torch.linspace(-9, 7, shapes[0][1]).to(dtype) if with_bias else None
    call = host.call(
        tile,
        [stored(q) for q in a],
        [stored(q) for q in b],
        [out.data_ptr() for out in outs],
        bias=bias,
        dtype=dtype,
        fault=fault,
    )
    assert call.rejects() is None and call.can_implement()
    call.multiply()
    assert (call.guard == 0x7F).all()
    wrong = 0
    for left, right, out in zip(map(exact, a), map(exact, b), outs, strict=True):
        expected = left @ right.T + (bias.double() if with_bias else 0)
        rounding = expected.abs() * torch.finfo(dtype).eps / 2
        bound = rounding + 2**-21 * (left.abs() @ right.abs().T + expected.abs()) + 2**-25
        wrong += int((~((out.double() - expected).abs() <= bound)).sum())
    return wrong


@pytest.mark.parametrize("tile", ["small", "large"])
@pytest.mark.parametrize(
    ("shape", "dtype", "with_bias"),
    [
        ((1, 8, 32), torch.bfloat16, False),
        ((32, 128, 64), torch.float16, True),
        ((130, 16, 96), torch.bfloat16, True),
        ((5, 264, 160), torch.float16, False),
        ((3, 24, 2560), torch.bfloat16, True),
    ],
    ids=str,
)
def test_dense_product(host, tile, shape, dtype, with_bias):
    assert wrong_outputs(host, tile, [shape], dtype, with_bias) == 0


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "shapes",
    [
        [(0, 16, 64), (128, 16, 64), (0, 16, 64)],
        [(3, 136, 96), (7, 0, 48), (130, 8, 32), (0, 12, 16), (1, 24, 480)],
        [(g % 3, 8, 32) for g in range(200)],
    ],
    ids=["empty ends", "mixed shapes", "200 groups"],
)
def test_grouped_product(host, shapes, dtype):
    assert wrong_outputs(host, "grouped", shapes, dtype) == 0


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("fault", FAULTS[1:])
def test_a_wrong_argument_fails_the_check(host, tile, fault):
    assert wrong_outputs(host, tile, [(3, 136, 128)]) == 0
    assert wrong_outputs(host, tile, [(3, 136, 128)], fault=fault) > 0


@pytest.mark.slow
def test_a_wrong_stride_in_the_source_fails_the_check(tmp_path):
    (tmp_path / "sm100").mkdir()
    for name, right, wrong in [
        ("dense_arguments.h", "dB = Stride{k,", "dB = Stride{k / 2,"),
        ("grouped_arguments.h", "a_stride[i] = GroupStride{group.k,", "a_stride[i] = {group.n,"),
    ]:
        source = (ROOT / "csrc/sm100" / name).read_text()
        assert right in source
        (tmp_path / "sm100" / name).write_text(source.replace(right, wrong))
    host = Host(build(tmp_path))
    for tile in TILES:
        assert wrong_outputs(host, tile, [(3, 32, 128)]) > 0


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


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_bias_value_comes_through(host, dtype):
    """Each of the 65,536 bit patterns, added to a product of zero."""
    bias = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    out = torch.ones(1, len(bias), dtype=dtype)
    a, b = nvfp4.quantize(torch.zeros(1, 32)), nvfp4.quantize(torch.zeros(len(bias), 32))
    call = host.call("small", [stored(a)], [stored(b)], [out.data_ptr()], bias=bias, dtype=dtype)
    call.multiply()
    torch.testing.assert_close(out[0], bias, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("power", [-140, -26, -20, 0, 7, 11, 122])
def test_outputs_round_as_torch_does(host, dtype, power):
    """Sums that fp32 holds exactly, with ties, scaled from the subnormals up to overflow."""
    generator = torch.Generator().manual_seed(0)
    a, b = (
        nvfp4.QuantizedTensor(
            torch.randint(256, (32, 32), generator=generator, dtype=torch.uint8),
            torch.randint(0x38, 0x40, (128, 4), generator=generator, dtype=torch.uint8),
            torch.tensor(2.0**exponent),
        )
        for exponent in (power // 2, power - power // 2)
    )
    out = torch.empty(32, 32, dtype=dtype)
    host.call("small", [stored(a)], [stored(b)], [out.data_ptr()], dtype=dtype).multiply()
    assert torch.equal(out, (exact(a) @ exact(b).T).float().to(dtype))
