"""The reference and every variant against the format's rules and recorded bytes."""

import numpy as np
import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._format import reference
from tests.nvfp4.quantize_cases import DTYPES, LAYOUTS, MODES, assert_same, assert_same_bits, wide
from tests.nvfp4.variants import backends
from tests.tools import ROOT

# The bytes of Transformer Engine's reference quantizer (2.20 development, commit d0067d0).
RECORDED = np.load(ROOT / "tests" / "data" / "quantize.npz")
RECORDED_MODES = ["rowwise", "columnwise", "columnwise_rht", "block16x16"]
KINDS = ["normal", "wide", "outliers", "ties", "zero-blocks", "zeros", "tiny", "huge"]

everywhere = pytest.mark.parametrize("device, variant", backends("quantize"))


def recorded_input(kind):
    return torch.from_numpy(RECORDED[f"{kind}.input"].view(np.int16)).view(torch.bfloat16)


def assert_recorded(q, kind, mode):
    q = q.with_layout("linear")
    assert_same_bits(q.data, torch.from_numpy(RECORDED[f"{kind}.{mode}.data"]), f"{mode} data")
    assert_same_bits(q.scales, torch.from_numpy(RECORDED[f"{kind}.{mode}.scales"]), mode)


def codes(q):
    return torch.stack((q.data & 15, q.data >> 4), dim=-1).flatten(1).cpu()


@everywhere
@pytest.mark.parametrize("kind", KINDS)
def test_recorded_bytes(device, variant, kind):
    x = recorded_input(kind).to(device)
    for layout in LAYOUTS:
        for mode in RECORDED_MODES:
            for source in x, x.float():
                q = nvfp4.quantize(source, layout=layout, variant=variant, **MODES[mode])
                assert_recorded(q, kind, mode)
        q = nvfp4.quantize(x, x.abs().max(), layout, variant=variant)
        assert_recorded(q, kind, "rowwise")
        for rht, mode in (False, "columnwise"), (True, "columnwise_rht"):
            rowwise, columnwise = nvfp4.quantize_both(x, rht, layout=layout, variant=variant)
            assert_recorded(rowwise, kind, "rowwise")
            assert_recorded(columnwise, kind, mode)


@pytest.mark.parametrize("device, variant", backends("split_quantize"))
def test_recorded_bytes_as_splits(device, variant):
    x = torch.cat([recorded_input(kind) for kind in KINDS]).to(device)
    pairs = nvfp4.split_quantize(x, [48] * len(KINDS), rht=True, variant=variant)
    for kind, (rowwise, columnwise) in zip(KINDS, pairs, strict=True):
        assert_recorded(rowwise, kind, "rowwise")
        assert_recorded(columnwise, kind, "columnwise_rht")


@everywhere
def test_ties_go_to_the_even_code_and_zero_keeps_its_sign(device, variant):
    values = [6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -0.0, -0.25, -0.1, -5, -6, 0.5, 0.26, 5.1]
    q = nvfp4.quantize(torch.tensor([values], device=device), 2688, "linear", variant=variant)
    assert codes(q).tolist() == [[7, 0, 2, 2, 4, 4, 6, 6, 8, 8, 8, 14, 15, 1, 1, 7]]
    assert (q.scales.item(), q.global_scale.item()) == (0x38, 1.0)


@everywhere
def test_swizzled_scales_follow_the_formula_with_zero_padding(device, variant):
    x = wide(130, 80).to(device)
    linear = nvfp4.quantize(x, layout="linear", variant=variant)
    r, c = torch.arange(130)[:, None], torch.arange(5)
    expected = torch.zeros(256 * 8, dtype=torch.uint8)
    offsets = (r // 128 * 2 + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4
    expected[offsets] = linear.scales.cpu()
    swizzled = nvfp4.quantize(x, variant=variant)
    assert_same_bits(swizzled.scales, expected.view(256, 8))
    assert_same(linear.with_layout("swizzled"), swizzled)
    assert_same(swizzled.with_layout("linear"), linear)


@everywhere
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", MODES)
def test_non_finite_values_spoil_only_their_block(device, variant, dtype, mode):
    options = {"layout": "linear", "variant": variant, **MODES[mode]}
    clean = wide(64, 64, dtype)
    clean[:16, :16] = clean[16:32, 32:48] = clean[48:, 48:] = 0
    x = clean.clone()
    places = [(3, 15), (17, 32), (63, 50)]
    for place, value in zip(places, [torch.nan, torch.inf, -torch.inf], strict=True):
        x[place] = value
    expected = nvfp4.quantize(clean.to(device), **options)
    for place in places:
        row, col = place[::-1] if expected.columnwise else place
        rows = slice(row // 16 * 16, row // 16 * 16 + 16) if "block" in options else row
        expected.scales[rows, col // 16] = 0x7F
        expected.data[rows, col // 16 * 8 : col // 16 * 8 + 8] = 0
    q = nvfp4.quantize(x.to(device), **options)
    assert_same(q, expected)
    assert nvfp4.dequantize(q).isnan().sum() == 3 * (256 if "block" in options else 16)


@everywhere
def test_amax_counts_the_finite_neighbours_of_a_nan(device, variant):
    x = torch.ones(1, 32, device=device)
    x[0, :2] = torch.tensor([torch.nan, -5376.0])
    assert nvfp4.quantize(x, variant=variant).global_scale.item() == 2.0


@everywhere
@pytest.mark.parametrize("amax", [torch.nan, torch.inf, -1.0])
def test_a_bad_amax_tensor_makes_every_value_nan(device, variant, amax):
    q = nvfp4.quantize(wide(16, 32).to(device), torch.tensor(amax, device=device), variant=variant)
    assert nvfp4.dequantize(q).isnan().all()


@everywhere
@pytest.mark.parametrize("mode", MODES)
def test_zeros_stay_zeros(device, variant, mode):
    x = torch.zeros(32, 48, device=device)
    q = nvfp4.quantize(x, variant=variant, **MODES[mode])
    assert not q.data.any() and not q.scales.any() and q.global_scale.item() == 1.0
    x[16:] = 3.0
    values = nvfp4.dequantize(nvfp4.quantize(x, variant=variant, **MODES[mode]))
    assert not values[:16].any() and values.isfinite().all()


@pytest.mark.parametrize("device, variant", backends("dequantize"))
@pytest.mark.parametrize("size", [3584.0, 1 / 3584])
@pytest.mark.parametrize("mode", MODES)
def test_dequantize_restores_orientation_basis_and_magnitude(device, variant, size, mode):
    noise = torch.randn(48, 80, generator=torch.Generator().manual_seed(0))
    x = (noise / noise.abs().max() * 2688 * size).to(device)
    q = nvfp4.quantize(x, **MODES[mode])
    values = nvfp4.dequantize(q, torch.float32, variant=variant)
    assert q.shape == values.shape == x.shape and values.is_contiguous()
    assert (values - x).norm() / x.norm() < (0.17 if "seed" in MODES[mode] else 0.12)
    if not q.rht:
        assert q.global_scale.item() == pytest.approx(size, rel=1e-6)


@everywhere
def test_stochastic_rounding_is_unbiased(device, variant):
    rows = 16384
    values = [6, 0.01, 0.1, 0.25, 0.7, 1.1, 1.5, 1.9, 2.2, 3.5, 4.1, 5.9, -0.3, -2.9, -5, 0]
    x = torch.tensor(values, device=device).repeat(rows, 1)
    got = nvfp4.dequantize(nvfp4.quantize(x, 2688, seed=1, variant=variant), torch.float32).cpu()
    grid = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for value, column in zip(values, got.T.double(), strict=True):
        low, high = grid[grid <= abs(value)].max(), grid[grid >= abs(value)].min()
        assert set(column.abs().tolist()) == {low.item(), high.item()}
        deviation = ((abs(value) - low) * (high - abs(value)) / rows).sqrt()
        assert abs(column.mean() - value) <= 4 * deviation
    varying = got[:, got.std(dim=0) > 0]
    correlation = torch.corrcoef(varying.T).fill_diagonal_(0)
    assert correlation.abs().max() < 4.5 / rows**0.5


@everywhere
def test_stochastic_rounding_repeats_from_its_seed(device, variant):
    x = wide(32, 64).to(device)
    first = nvfp4.quantize(x, seed=0, variant=variant)
    assert_same(nvfp4.quantize(x, seed=torch.tensor(0, device=device), variant=variant), first)
    for other in None, 1, 2**32, 2**64 - 1:
        assert not torch.equal(nvfp4.quantize(x, seed=other, variant=variant).data, first.data)


@pytest.mark.parametrize(
    "counter, key, expected",
    [  # Random123's known answers for Philox4x32-10
        ([0] * 4, 0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, -1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            0x299F31D0A4093822,
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_random_bits_are_philox(counter, key, expected):
    assert [int(word) for word in reference.philox(list(torch.tensor(counter)), key)] == expected
