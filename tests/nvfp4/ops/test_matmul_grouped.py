"""What only the grouped matmuls have: many groups, empty ones, and sizes on the device."""

import itertools

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.products import HALF_TYPES, LAYOUTS, Random, check, guarded, run
from tests.nvfp4.variants import backends, gpu_variants

gemm_backends = pytest.mark.parametrize("device, variant", backends("grouped_gemm"))
linear_backends = pytest.mark.parametrize("device, variant", backends("grouped_linear"))

SPLITS = {
    "0-128-0": [0, 128, 0],
    "all-empty": [0, 0, 0],
    "uneven": [32, 0, 288, 64, 160],
    "200": [32 * (group % 3) for group in range(200)],
}
every_split = pytest.mark.parametrize("splits", SPLITS.values(), ids=SPLITS)


def check_groups(outs, a, b):
    for group, (out, left, right) in enumerate(zip(outs, a, b, strict=True)):
        check(out, left, right, note=f"in group {group}")


@gemm_backends
@every_split
def test_forward_pass_from_split_quantize(device, variant, splits):
    random = Random(device)
    x = nvfp4.split_quantize(random.dense(sum(splits), 96), splits)
    w = nvfp4.split_quantize(random.dense(48 * len(splits), 96), [48] * len(splits))
    outs = run("grouped_gemm", x, w, variant=variant)
    check_groups(outs, [pair[0] for pair in x], [pair[0] for pair in w])


@gemm_backends
@every_split
def test_weight_gradient_from_split_quantize(device, variant, splits):
    """K is the group's row count here, so an empty group must give zeros."""
    random = Random(device)
    dy = nvfp4.split_quantize(random.dense(sum(splits), 48), splits, rht=True)
    x = nvfp4.split_quantize(random.dense(sum(splits), 80), splits, rht=True)
    outs = run("grouped_gemm", dy, x, columnwise=True, variant=variant)
    assert all(out.shape == (48, 80) for out in outs)
    check_groups(outs, [pair[1] for pair in dy], [pair[1] for pair in x])


@gemm_backends
@pytest.mark.parametrize("rows", [(0, 1, 16), (0, 17, 64), (0, 3, 700)], ids=str)
@pytest.mark.parametrize(
    "widths, depths, layouts",
    [
        ((0, 1, 12, 130), (0, 16, 48, 464, 1040), LAYOUTS),
        ((0, 8, 136), (0, 32, 96, 544), ("swizzled", "swizzled")),
    ],
    ids=["any", "aligned"],
)
def test_groups_differ_in_shape_and_layout(device, variant, rows, widths, depths, layouts):
    random = Random(device)
    shapes = list(itertools.product(rows, widths, depths))
    a = [random.nvfp4(m, k, layouts[g % 2]) for g, (m, _, k) in enumerate(shapes)]
    b = [random.nvfp4(n, k, layouts[g // 2 % 2]) for g, (_, n, k) in enumerate(shapes)]
    check_groups(run("grouped_gemm", a, b, torch.float16, variant=variant), a, b)


@gemm_backends
@pytest.mark.parametrize(
    "rows, n, k, layout",
    [
        ([1, 0, 9, 3], 130, 464, "linear"),
        ([40, 0, 57, 3], 136, 1056, "swizzled"),
        ([700, 1, 0, 129, 2500], 1544, 288, "swizzled"),
        ([g % 3 for g in range(1024)], 8, 32, "swizzled"),
    ],
    ids=["decode", "batch", "prefill", "most"],
)
def test_groups_differ_only_in_their_rows(device, variant, rows, n, k, layout):
    random = Random(device)
    inputs = {m: random.nvfp4(m, k, layout) for m in rows}
    experts = [random.nvfp4(n, k, layout, global_scale=0.03 * 2**i) for i in range(5)]
    a, b = [inputs[m] for m in rows], [experts[group % 5] for group in range(len(rows))]
    check_groups(run("grouped_gemm", a, b, variant=variant), a, b)


@gemm_backends
def test_fused_shards_keep_their_own_global_scales(device, variant):
    random = Random(device)
    x = [random.nvfp4(8, 64)] * 3
    shards = [random.nvfp4(32, 64, global_scale=scale) for scale in (3584.0, 1.0, 1 / 3584)]
    check_groups(run("grouped_gemm", x, shards, variant=variant), x, shards)


@pytest.mark.parametrize("variant", gpu_variants("grouped_gemm"))
def test_grouped_gemm_with_the_most_groups(variant):
    random = Random("cuda")
    a, b = [random.nvfp4(m, 32) for m in (1, 2, 3)], [random.nvfp4(n, 32) for n in range(8, 48, 8)]
    outs = run("grouped_gemm", (a * 342)[:1024], (b * 205)[:1024], variant=variant)
    check_groups(outs[:15], a * 5, b * 3)
    assert all(torch.equal(out, outs[group % 15]) for group, out in enumerate(outs))


def test_no_groups():
    assert nvfp4.grouped_gemm([], []) == []


def check_runs(out, x, w, sizes, bias=None):
    start = 0
    for group, size in enumerate(sizes):
        if size > 0:
            rows = slice(start, start + size)
            own_bias = None if bias is None else bias[group]
            check(out[rows], x[rows], w[group], own_bias, f"in group {group}")
            start += size
    assert not out[start:].any()


LINEAR_SPLITS = {
    **SPLITS,
    "decode": [1, 0, 0, 3, 17, 0, 1, 2],
    "prefill": [700, 1, 0, 129, 2500],
    "most": [int(group % 37 == 0) * 5 for group in range(1023)] + [2],
}


@linear_backends
@pytest.mark.parametrize("sizes", LINEAR_SPLITS.values(), ids=LINEAR_SPLITS)
@pytest.mark.parametrize("n, k, layout", [(130, 464, "linear"), (1544, 128, "swizzled")])
def test_grouped_linear(device, variant, sizes, n, k, layout):
    random = Random(device)
    experts = [random.nvfp4(n, k, layout, global_scale=0.03 * 2**i) for i in range(7)]
    w = [experts[group % 7] for group in range(len(sizes))]
    dtype = HALF_TYPES[layout == "linear"]
    x, bias = random.dense(sum(sizes), k, dtype=dtype), random.dense(len(w), n, dtype=dtype)
    on_device = guarded(torch.tensor(sizes, dtype=torch.int32, device=device))
    check_runs(run("grouped_linear", x, w, on_device, bias, variant=variant), x, w, sizes, bias)


@linear_backends
def test_grouped_linear_takes_split_quantize_and_a_list(device, variant):
    random = Random(device)
    x, pairs = random.dense(9, 64), nvfp4.split_quantize(random.dense(96, 64), [32] * 3)
    out = run("grouped_linear", x, pairs, [4, 0, 5], variant=variant)
    check_runs(out, x, [pair[0] for pair in pairs], [4, 0, 5])


@linear_backends
@pytest.mark.parametrize("m", [40, 300, 20000])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_any_group_sizes_stay_in_bounds(device, variant, m, dtype):
    random = Random(device)
    x, bias = random.dense(m, 64), random.dense(4, 24)
    w = [random.nvfp4(24, 64) for _ in range(4)]
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    for given, meant in [
        ([0, 0, 0, 0], [0, 0, 0, 0]),
        ([3, 1, 0, 2], [3, 1, 0, 2]),
        ([-5, 7, least, 9], [0, 7, 0, 9]),
        ([30, m, m, 1], [30, m - 30, 0, 0]),
        ([1, most, most, most], [1, m - 1, 0, 0]),
    ]:
        sizes = guarded(torch.tensor(given, dtype=dtype, device=device))
        check_runs(run("grouped_linear", x, w, sizes, bias, variant=variant), x, w, meant, bias)
