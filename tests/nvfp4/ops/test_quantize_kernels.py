"""Every GPU variant against the CPU reference, byte for byte."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._ops import quantize_cuda
from tests.nvfp4.quantize_cases import (
    DTYPES,
    LAYOUTS,
    MODES,
    assert_matches_reference,
    assert_same,
    assert_same_bits,
    assert_same_pairs,
    separately,
    wide,
)
from tests.nvfp4.variants import gpu_variants

quantizers = pytest.mark.parametrize("variant", gpu_variants("quantize"))
dequantizers = pytest.mark.parametrize("variant", gpu_variants("dequantize"))
SHAPES = [(rows, cols) for rows in (1, 12, 130) for cols in (16, 48, 464, 1040)]


def every_value(dtype):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


@quantizers
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", MODES)
def test_wide_inputs(variant, dtype, mode):
    for seed, layout in enumerate(LAYOUTS):
        x = wide(272, 464, dtype, seed)
        for amax in None, 1.7:
            assert_matches_reference(x, variant, amax=amax, layout=layout, **MODES[mode])


@quantizers
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_awkward_shapes(variant, dtype, layout):
    for shape in [*SHAPES, (0, 16), (16, 0), (0, 0)]:
        x = wide(*shape, dtype)
        for rht in False, True:
            assert_matches_reference(x, variant, layout=layout, rht=rht)
            assert_matches_reference(
                x.T.contiguous(), variant, layout=layout, rht=rht, columnwise=True
            )


@quantizers
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("mode", MODES)
def test_all_65536_values(variant, dtype, mode):
    ordered = every_value(dtype)
    shuffled = ordered[torch.randperm(2**16, generator=torch.Generator().manual_seed(0))]
    # Alone in its block, each value sets the scale; among its neighbours, each is rounded.
    alone = torch.nn.functional.pad(ordered[:, None], (0, 15)).view(1024, 1024)
    assert_matches_reference(alone, variant, **MODES[mode])
    for x in ordered, shuffled:
        for amax in None, 1e-38, 3e-20, 1.0, 2688.0, 7e19, 3e38:
            assert_matches_reference(x.view(256, 256), variant, amax=amax, **MODES[mode])


@quantizers
@pytest.mark.parametrize("amax", [2688.0, 1000.0, 3.1])
def test_every_bf16_value_under_every_scale(variant, amax):
    scales = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    leaders = (6 * scales * amax / 2688).bfloat16()
    # The 1,920 values up to each leader: all that do not round to zero, and more.
    below = (leaders.view(torch.int16)[:, None] - torch.arange(1920)).clamp(min=0)
    values = below.to(torch.int16).view(torch.bfloat16).view(127, 128, 15)
    x = torch.cat([leaders[:, None, None].expand(127, 128, 1), values], dim=-1).flatten(1)
    assert_matches_reference(torch.cat([x, -x]), variant, amax=amax)
    assert_matches_reference(x.T.contiguous(), variant, amax=amax, columnwise=True)


@quantizers
def test_fp32_values_next_to_every_tie(variant):
    def around(values):
        steps = torch.arange(-3, 4, dtype=torch.int32)
        return (values.view(torch.int32)[:, None] + steps).view(torch.float32).flatten()

    quarters = around(torch.arange(1, 25) / 4)
    scales = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    leaders = around(3 * (scales[1:] + scales[:-1]))
    x = torch.zeros(len(quarters) + len(leaders), 16)
    x[: len(quarters), :3] = torch.stack([quarters, -quarters, torch.full_like(quarters, 6)], dim=1)
    x[len(quarters) :, 5] = leaders
    assert_matches_reference(x, variant, amax=2688.0)
    assert_matches_reference(x.T.contiguous(), variant, amax=2688.0, columnwise=True)


@quantizers
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options", [{}, {"rht": True}, {"rht": True, "block": (16, 16), "seed": 5}]
)
def test_both_equals_two_calls(variant, dtype, options):
    for shape in (272, 464), (16, 1040), (144, 16), (0, 32):
        x = wide(*shape, dtype)
        for layout in LAYOUTS:
            pair = nvfp4.quantize_both(x.cuda(), layout=layout, variant=variant, **options)
            assert_same_pairs([pair], separately(x, [len(x)], layout=layout, **options))


VIEWS = {
    "column slice": lambda x: x[:, 16:64],
    "unaligned column slice": lambda x: x[:, 3:51],
    "odd row stride": lambda x: x.as_strided((32, 48), (49, 1)),
    "odd storage offset": lambda x: x.flatten()[1 : 1 + 32 * 48].view(32, 48),
    "transposed": lambda x: x.T,
    "every other column": lambda x: x[:, ::2],
    "repeated row": lambda x: x[:1].expand(32, 96),
}


@quantizers
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS)
def test_views_equal_a_contiguous_copy(variant, dtype, view):
    x = VIEWS[view](wide(160, 96, dtype).cuda())
    copy = x.cpu().contiguous()
    for options in MODES.values():
        assert_same(nvfp4.quantize(x, variant=variant, **options), nvfp4.quantize(copy, **options))
    expected = separately(copy, [len(x)], rht=True)
    assert_same_pairs([nvfp4.quantize_both(x, rht=True, variant=variant)], expected)
    assert_same_pairs(nvfp4.split_quantize(x, [len(x)], rht=True, variant=variant), expected)


@quantizers
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stale_buffers_are_overwritten_and_their_neighbours_kept(
    variant, dtype, layout, monkeypatch
):
    guard, buffers = 512, []

    def stale(self, shape, dtype):
        size = torch.empty(shape, dtype=dtype, device="meta")
        buffer = torch.full((size.nbytes + 2 * guard,), 0x7F, dtype=torch.uint8, device=self.device)
        buffers.append(buffer)
        return buffer[guard:-guard].view(dtype).view(size.shape)

    def stale_workspace(call, size):
        call.workspace = stale(x.cuda(), size, torch.uint8).data_ptr()
        call.workspace_bytes = size

    x, splits = wide(176, 80, dtype), [16, 0, 144, 16]
    expected = separately(x, [176], True, layout=layout) + separately(
        x, splits, True, layout=layout
    )
    values = [nvfp4.dequantize(q, dtype) for q in expected[0]]
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "new_empty", stale)
        patch.setattr(quantize_cuda, "add_workspace", stale_workspace)
        options = {"layout": layout, "variant": variant}
        rowwise = nvfp4.quantize(x.cuda(), **options)
        pairs = [nvfp4.quantize_both(x.cuda(), True, **options)]
        pairs += nvfp4.split_quantize(x.cuda(), splits, True, **options)
        decoded = [nvfp4.dequantize(q, dtype, variant=variant) for q in pairs[0]]
    assert_same(rowwise, expected[0][0])
    assert_same_pairs(pairs, expected)
    for actual, wanted in zip(decoded, values, strict=True):
        assert_same_bits(actual, wanted)
    assert len(buffers) == 4 + 7 + 7 + 2
    for buffer in buffers:
        assert (buffer[:guard] == 0x7F).all() and (buffer[-guard:] == 0x7F).all()


@dequantizers
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("columnwise", [False, True])
@pytest.mark.parametrize("rht", [False, True])
def test_dequantize_any_bytes(variant, dtype, columnwise, rht):
    generator = torch.Generator().manual_seed(0)
    for rows, cols in [*SHAPES, (0, 16), (16, 0)]:
        data = torch.randint(256, (rows, cols // 2), dtype=torch.uint8, generator=generator)
        # Rows of small codes, whose sums cancel to zeros of either sign.
        data[1::3] &= 0x99
        data[2::3] &= 0x89
        scales = torch.randint(256, (rows, cols // 16), dtype=torch.uint8, generator=generator)
        for size, layout, divide in (
            (3584.0, "linear", False),
            (1e-39, "swizzled", False),
            (0.3, "swizzled", True),
        ):
            scale = torch.tensor(size)
            inverse = 1 / scale if divide else None
            q = nvfp4.QuantizedTensor(data, scales, scale, "linear", columnwise, rht, inverse)
            values = nvfp4.dequantize(q.with_layout(layout).to("cuda"), dtype, variant=variant)
            assert_same_bits(values, nvfp4.dequantize(q, dtype))


@dequantizers
def test_dequantize_views(variant):
    q = nvfp4.quantize(wide(32, 96).cuda(), layout="linear")
    part = nvfp4.QuantizedTensor(q.data[1:, 8:32], q.scales[1:, 1:4], q.global_scale, "linear")
    assert_same_bits(nvfp4.dequantize(part, variant=variant), nvfp4.dequantize(q)[1:, 16:64])


@quantizers
def test_rows_on_both_sides_of_two_to_the_31_elements(variant):
    rows, cols, period = 851_456, 2_688, 384
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs 16 GiB of free GPU memory")
    # Runs of rows repeat, but for those at the start, across 2^31 and at the end.
    x = wide(period, cols).cuda().repeat(rows // period + 1, 1)[:rows]
    starts = [0, 2**31 // cols // 128 * 128 - 128, rows - period]
    for seed, start in enumerate(starts, 1):
        x[start : start + period] = wide(period, cols, seed=seed)
    x[-1, -16:] = 30000.0  # both directions' amax
    x[-16:, -1] = 30000.0
    tail = nvfp4.quantize_both(x[-period:].cpu(), rht=True)

    plain = nvfp4.quantize(x, variant=variant)
    rowwise, columnwise = nvfp4.quantize_both(x, rht=True, variant=variant)
    assert torch.equal(plain.data, rowwise.data) and torch.equal(plain.scales, rowwise.scales)
    for whole, last in zip((rowwise, columnwise), tail, strict=True):
        assert_same_bits(whole.global_scale, last.global_scale)
        amax = (last.global_scale * 2688).bfloat16()  # it was a bf16 value
        values = nvfp4.dequantize(whole, variant=variant)
        for start in starts:
            part = x[start : start + period].cpu()
            q = nvfp4.quantize(part, amax, columnwise=whole.columnwise, rht=whole.rht)
            assert_same_bits(values[start : start + period], nvfp4.dequantize(q))
        del values
    pairs = nvfp4.split_quantize(x, [rows - period, period], rht=True, variant=variant)
    assert_same_pairs(pairs[1:], [tail])
    del x, plain, rowwise, columnwise, whole, pairs
    torch.cuda.empty_cache()
