"""split_quantize equals one call per split."""

import ctypes
import itertools
import random

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._abi import quantize as abi
from archflags_nvfp4._abi.base import CTensor
from archflags_nvfp4._ops import calls
from tests.nvfp4.quantize_cases import (
    DTYPES,
    LAYOUTS,
    assert_same_bits,
    assert_same_pairs,
    separately,
    wide,
)
from tests.nvfp4.variants import backends, gpu_variants

everywhere = pytest.mark.parametrize("device, variant", backends("split_quantize"))


def random_splits(count):
    return random.Random(count).choices([0, 0, 16, 16, 48, 144], k=count)


def scaled_by_split(splits, cols, dtype=torch.bfloat16):
    """Neighbouring splits differ in size, so that one which takes another's amax shows."""
    sizes = 2.0 ** (torch.arange(len(splits)) % 5 - 2)
    factors = sizes.repeat_interleave(torch.tensor(splits, dtype=torch.int64))
    return (wide(sum(splits), cols, torch.float32) * factors[:, None]).to(dtype)


@everywhere
def test_four_splits_with_the_transform(device, variant):
    splits = [128] * 4
    x = scaled_by_split(splits, 256).to(device)
    pairs = nvfp4.split_quantize(x, splits, rht=True, variant=variant)
    assert_same_pairs(pairs, separately(x, splits, rht=True, variant=variant))
    assert_same_pairs(pairs, separately(x.cpu(), splits, rht=True))


@everywhere
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "options", [{}, {"seed": 5}, {"rht": True}, {"rht": True, "block": (16, 16), "seed": 7}]
)
def test_uneven_and_empty_splits(device, variant, dtype, layout, options):
    for splits, cols in ([0, 128, 0], 48), ([0, 0, 0], 16), ([16, 272, 0, 80], 464), ([16, 32], 0):
        x = scaled_by_split(splits, cols, dtype)
        pairs = nvfp4.split_quantize(
            x.to(device), splits, layout=layout, variant=variant, **options
        )
        assert_same_pairs(pairs, separately(x, splits, layout=layout, **options))


@everywhere
def test_no_splits(device, variant):
    assert nvfp4.split_quantize(torch.zeros(0, 32, device=device), [], variant=variant) == []


@pytest.mark.parametrize("variant", gpu_variants("split_quantize"))
@pytest.mark.parametrize("count", [200, 1100])
def test_many_splits(variant, count):
    splits = random_splits(count)
    x = scaled_by_split(splits, 48)
    pairs = nvfp4.split_quantize(x.cuda(), splits, rht=True, variant=variant)
    assert_same_pairs(pairs, separately(x, splits, rht=True))


@pytest.mark.parametrize("variant", gpu_variants("split_quantize"))
def test_one_launch_per_pass(variant):
    splits = random_splits(1024)
    x = scaled_by_split(splits, 32).cuda()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        nvfp4.split_quantize(x, splits, rht=True, variant=variant)
        torch.cuda.synchronize()
    on_gpu = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    assert len([name for name in on_gpu if not name.startswith("Memset")]) == 2, on_gpu


@pytest.mark.parametrize("variant", gpu_variants("split_quantize"))
@pytest.mark.parametrize(
    "amax, side, layout", [(None, 1, "swizzled"), (3.0, 1, "linear"), (None, 16, "swizzled")]
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_modes_that_only_c_can_ask_for(variant, amax, side, layout, dtype):
    """One amax for all splits; and each direction absent, plain or transformed."""
    splits = [16, 0, 144]
    x = scaled_by_split(splits, 80, dtype)
    x[16::17, ::17] = torch.inf  # in every part of a tile; no amax may count it
    on_gpu, given = x.cuda(), amax and torch.tensor(amax, device="cuda")
    call = calls.make_call(on_gpu, variant)
    _workspace = calls.add_workspace(call, 8 * len(splits))
    options = abi.CQuantizeOptions(given and given.data_ptr(), None, side > 1)
    sizes = (ctypes.c_int64 * len(splits))(*splits), len(splits)
    for rhts in list(itertools.product([None, False, True], repeat=2))[1:]:
        outputs, checks = [None, None], []
        for columnwise, rht in enumerate(rhts):
            if rht is None:
                continue
            mode = {
                "columnwise": bool(columnwise),
                "rht": rht,
                "block": (side, 16),
                "layout": layout,
            }
            qs = [nvfp4.quantize(part, amax, **mode) for part in x.split(splits)]
            for name in "data", "scales", "global_scale":
                expected = torch.cat([getattr(q, name).flatten() for q in qs])
                checks.append((torch.full_like(expected, 0x7F).cuda(), expected, name))
            pointers = [actual.data_ptr() for actual, *_ in checks[-3:]]
            shape = (x.T if columnwise else x).shape
            outputs[columnwise] = CTensor(*pointers, *shape, layout == "swizzled", rht)
        matrix = abi.CMatrix(on_gpu.data_ptr(), *x.shape, x.shape[1], DTYPES.index(dtype))
        abi.split_quantize(call, matrix, *sizes, options, *outputs)
        for check in checks:
            assert_same_bits(*check)


@pytest.mark.parametrize("spell", [tuple, iter, torch.tensor, lambda s: torch.tensor(s).numpy()])
def test_any_host_sequence_of_sizes(spell):
    x = wide(48, 16)
    assert_same_pairs(nvfp4.split_quantize(x, spell([16, 0, 32])), separately(x, [16, 0, 32]))
