"""Every matmul op and variant against an fp64 product of the decoded operands."""

import itertools
import os

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4 import products
from tests.nvfp4.duties import for_each
from tests.nvfp4.products import (
    DENSE_OPS,
    FEW_ROW_SHAPES,
    HALF_TYPES,
    LAYOUTS,
    OPS,
    Random,
    cases,
    check,
    gpu_cases,
    product,
)

every_op = pytest.mark.parametrize("op, device, variant", cases(*OPS))
every_kernel = pytest.mark.parametrize("op, device, variant", gpu_cases(*OPS))

# One M for each tile, and both sides of each tile's edge.
ROWS = (1, 8, 9, 16, 17, 32, 33, 64, 65, 130, 300)


def check_random(op, device, variant, m, n, k, dtype=torch.bfloat16, layouts=("swizzled",) * 2):
    random = Random(device, seed=m + n + k)
    a, b = random.left(op, m, k, dtype, layouts[0]), random.nvfp4(n, k, layouts[1])
    bias = random.dense(n, dtype=dtype) if m % 2 and op != "grouped_gemm" else None
    out = product(op, a, b, bias=bias, dtype=dtype, variant=variant)
    assert out.dtype == dtype
    check(out, a, b, bias, f"for {m} x {n} x {k}, {dtype}, {layouts}")


@every_op
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("k", [16, 48, 464, 1040])
def test_any_k_and_any_n(op, device, variant, k, layout):
    for index, (m, n) in enumerate(itertools.product(ROWS, (1, 12, 130))):
        check_random(op, device, variant, m, n, k, HALF_TYPES[index % 2], (layout, layout))


@every_op
@pytest.mark.parametrize("layouts", list(itertools.product(LAYOUTS, LAYOUTS)), ids="-".join)
@pytest.mark.parametrize("n, k", [(128, 64), (264, 96), (384, 2560)])
def test_aligned_shapes(op, device, variant, n, k, layouts):
    for m, dtype in itertools.product(ROWS if device == "cuda" else (3,), HALF_TYPES):
        check_random(op, device, variant, m, n, k, dtype, layouts)


@every_kernel
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "m, n, k", [(1, 4096, 14336), (16, 14336, 4096), (2304, 4096, 1024), (2201, 4099, 464)]
)
def test_shapes_that_fill_the_gpu(op, device, variant, m, n, k, layout):
    for dtype in HALF_TYPES:
        check_random(op, device, variant, m, n, k, dtype, (layout, layout))


@pytest.mark.parametrize("op, device, variant", gpu_cases("linear"))
@pytest.mark.parametrize("n, k", FEW_ROW_SHAPES)
def test_every_batch_of_up_to_16_rows(op, device, variant, n, k):
    random = Random(device)
    w = random.nvfp4(n, k)
    for m, dtype in itertools.product(range(1, 17), HALF_TYPES):
        x, bias = random.dense(m, k, dtype=dtype), random.dense(n, dtype=dtype)
        out = product(op, x, w, bias=bias, dtype=dtype, variant=variant)
        check(out, x, w, bias, f"for {m} rows of {dtype}")


@pytest.mark.parametrize("op, device, variant", gpu_cases("gemm", "grouped_gemm"))
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "m, n, k",
    [(249, 248, 832), (249, 251, 848), (250, 504, 832), (249, 507, 848), (1099, 250, 192)],
)
def test_shapes_that_fill_four_multiprocessors(op, device, variant, m, n, k, layout):
    """The simulator has four, so there these reach the highest tiles and go round their rings."""
    for dtype in HALF_TYPES:
        check_random(op, device, variant, m, n, k, dtype, (layout, layout))


@pytest.mark.parametrize("op, device, variant", gpu_cases("gemm"))
@pytest.mark.parametrize("m", [60, 250])
@pytest.mark.parametrize("n, k", [(250, 832), (248, 848), (251, 848), (504, 848), (507, 848)])
def test_slices_that_fill_four_multiprocessors(op, device, variant, m, n, k):
    random = Random(device)
    a, b, bias = random.nvfp4(m, k), random.nvfp4(n, k), random.dense(n)
    check(product(op, a, b, bias=bias, variant=variant, splits=3), a, b, bias)


@pytest.mark.parametrize("op, device, variant", gpu_cases(*DENSE_OPS))
@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
@pytest.mark.parametrize("n", [23, 24])
def test_slices_with_each_dtype_and_bias(op, device, variant, n, dtype):
    random = Random(device)
    a, b = random.left(op, 5, 4096, dtype), random.nvfp4(n, 4096)
    for bias, splits in itertools.product((None, random.dense(n, dtype=dtype)), (2, 8, 15)):
        out = product(op, a, b, bias=bias, dtype=dtype, variant=variant, splits=splits)
        check(out, a, b, bias, f"with {splits} splits")


@pytest.mark.parametrize("op, device, variant", gpu_cases(*DENSE_OPS))
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("k", [48, 64, 464, 1040, 2560])
@pytest.mark.parametrize("m, n", [(1, 130), (12, 128), (32, 128), (130, 12), (1100, 4104)])
def test_every_split_count(op, device, variant, m, n, k, layout):
    random = Random(device)
    a, b, bias = random.left(op, m, k, layout=layout), random.nvfp4(n, k, layout), random.dense(n)
    expected = products.Expected(a, b, bias)

    def check_splits(splits):
        out = product(op, a, b, bias=bias, variant=variant, splits=splits)
        expected.check(out, f"with {splits} splits")

    # No tile is narrower than 64, so the counts above k / 64 are all clamped.
    for_each(check_splits, zip((*range(1, k // 64 + 3), k // 16, 10**12)))


@pytest.mark.parametrize("op, device, variant", gpu_cases(*DENSE_OPS))
def test_split_k_gives_the_same_bits_every_time(op, device, variant):
    random = Random(device)
    a, b = random.left(op, 16, 8192), random.nvfp4(1024, 8192)
    first, *rest = (product(op, a, b, variant=variant, splits=7) for _ in range(10))
    assert all(torch.equal(first, out) for out in rest)


def identity(op, size, dtype, device):
    if op.endswith("linear"):
        return torch.eye(size, dtype=dtype, device=device)
    codes = 2 * torch.eye(size, dtype=torch.uint8, device=device)  # code 2 is 1.0, as scale 0x38 is
    scales = torch.full((size, size // 16), 0x38, dtype=torch.uint8, device=device)
    return products.from_bytes(codes[:, ::2] | codes[:, 1::2] << 4, scales)


@every_op
@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
def test_every_code_times_every_scale_is_exact(op, device, variant, dtype):
    rows, cols = torch.arange(16 * 127, device=device)[:, None], torch.arange(64, device=device)
    codes, scales = ((rows + cols) % 16).byte(), ((rows // 16 + cols[:4]) % 127).byte()
    values = products.from_bytes(codes[:, ::2] | codes[:, 1::2] << 4, scales)
    one = identity(op, 64, dtype, device)
    out = product(op, one, values, dtype=dtype, variant=variant)
    assert torch.equal(out.double(), products.exact(values).T)
    if op.endswith("gemm"):
        out = product(op, values, one, dtype=dtype, variant=variant)
        assert torch.equal(out.double(), products.exact(values))


@every_op
@pytest.mark.parametrize("m", [4, 16, 40, 200])
def test_a_nan_block_spoils_its_own_outputs_and_no_others(op, device, variant, m):
    random = Random(device)
    x, w = random.dense(m, 320), random.dense(136, 320)
    x[2, 300], w[129, 17] = torch.nan, torch.inf
    a, b = nvfp4.quantize(x) if op.endswith("gemm") else x, nvfp4.quantize(w)
    out = product(op, a, b, variant=variant)
    assert int(out.isnan().sum()) == m + 136 - 1
    check(out, a, b)


@every_op
def test_zeros(op, device, variant):
    random = Random(device)
    a, w = random.left(op, 5, 128), random.dense(24, 128)
    w[:, 16:32] = 0
    check(product(op, a, nvfp4.quantize(w), variant=variant), a, nvfp4.quantize(w))
    assert not product(op, a, nvfp4.quantize(0 * w), variant=variant).any()


@every_op
@pytest.mark.parametrize("global_scale", [3584.0, 1 / 3584])
def test_magnitudes_follow_the_global_scale(op, device, variant, global_scale):
    random = Random(device)
    a, b = random.left(op, 20, 256), random.nvfp4(40, 256, global_scale=global_scale)
    check(product(op, a, b, variant=variant), a, b)


@every_op
@pytest.mark.parametrize("m, n, k", [(0, 24, 64), (5, 0, 64), (5, 24, 0), (7, 3, 0), (0, 0, 0)])
def test_empty_operands(op, device, variant, m, n, k):
    check_random(op, device, variant, m, n, k)
    check_random(op, device, variant, 2 * m, n, k)  # without a bias


def awkward_views(tensor):
    """The same values as a column slice, as a transposed view and at an odd storage offset."""
    rows, cols = tensor.shape
    yield tensor.new_zeros(rows, cols + 24)[:, 8 : cols + 8].copy_(tensor)
    yield tensor.T.contiguous().T
    yield tensor.new_zeros(rows * cols + 1)[1:].view(rows, cols).copy_(tensor)


def awkward_operands(operand):
    if isinstance(operand, torch.Tensor):
        return awkward_views(operand)
    parts = zip(awkward_views(operand.data), awkward_views(operand.scales), strict=True)
    return (nvfp4.QuantizedTensor(*pair, operand.global_scale) for pair in parts)


@every_op
def test_views_give_the_same_as_a_contiguous_copy(op, device, variant):
    random = Random(device)
    a, b = random.left(op, 24, 192), random.nvfp4(40, 192)
    bias = None if op == "grouped_gemm" else random.dense(81)[1::2]
    expected = product(op, a, b, bias=None if bias is None else bias.clone(), variant=variant)
    for left, right in zip(awkward_operands(a), awkward_operands(b), strict=True):
        assert torch.equal(product(op, left, right, bias=bias, variant=variant), expected)


@pytest.mark.parametrize("op, device, variant", cases("linear"))
@pytest.mark.parametrize("leading", [(), (2, 3), (2, 1, 5), (3, 0)])
def test_linear_takes_any_leading_dimensions(op, device, variant, leading):
    random = Random(device)
    x, w, bias = random.dense(*leading, 128), random.nvfp4(24, 128), random.dense(24)
    before = w.data.clone(), w.scales.clone()
    check(product(op, x, w, bias=bias, variant=variant), x, w, bias)
    assert torch.equal(w.data, before[0]) and torch.equal(w.scales, before[1])


@pytest.mark.parametrize("op, device, variant", cases("gemm", "grouped_gemm"))
def test_the_transform_cancels_in_a_product(op, device, variant):
    random = Random(device)
    x, w = random.dense(32, 512), random.dense(64, 512)
    a, b = nvfp4.quantize(x, rht=True), nvfp4.quantize(w, rht=True)
    out = product(op, a, b, variant=variant)
    check(out, a, b)
    assert relative_error(out, x, w) < 0.2


def relative_error(out, x, w):
    unquantized = x.double() @ w.double().T
    return float((out - unquantized).norm() / unquantized.norm())


def rows_of(operand, rows):
    """Whole tiles of 128 rows, which the swizzled layout keeps together."""
    if isinstance(operand, torch.Tensor):
        return operand[rows]
    return nvfp4.QuantizedTensor(operand.data[rows], operand.scales[rows], operand.global_scale)


@every_kernel
@pytest.mark.parametrize("large", ["a", "b", "out"])
def test_rows_on_both_sides_of_two_to_the_31_elements(op, device, variant, large):
    tall, wide = 851_456, 2688
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 8 * 2**30:
        pytest.skip("needs 8 GiB of free GPU memory")
    m, n, k = {"a": (tall, 16, wide), "b": (16, tall, wide), "out": (tall, wide, 64)}[large]
    random = Random(device, guards=False)
    a, b = random.left(op, m, k), random.nvfp4(n, k)
    out = product(op, a, b, variant=variant)
    edge = 2**31 // wide // 128 * 128
    for rows in (slice(0, 128), slice(edge - 128, edge + 256), slice(tall - 128, tall)):
        if large == "b":
            check(out[:, rows].contiguous(), a, rows_of(b, rows))
        else:
            check(out[rows], rows_of(a, rows), b)
    del a, b, out
    torch.cuda.empty_cache()


@pytest.fixture(scope="module")
def real_weight():
    """One matrix of a public model. With no network, name a .safetensors file that holds it."""
    path = os.environ.get("ARCHFLAGS_TEST_WEIGHTS")
    if not path:
        hub = pytest.importorskip("huggingface_hub")
        path = hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    with pytest.importorskip("safetensors").safe_open(path, "pt") as file:
        return file.get_tensor("model.layers.10.mlp.down_proj.weight")


@pytest.mark.slow  # the download is 270 MB
@every_op
@pytest.mark.parametrize("m", [1, 200])
def test_a_weight_of_a_real_model(op, device, variant, m, real_weight):
    w = real_weight.to(device)
    x = Random(device).dense(m, w.shape[1])
    a, b = nvfp4.quantize(x) if op.endswith("gemm") else x, nvfp4.quantize(w)
    out = product(op, a, products.guarded(b), variant=variant)
    check(out, a, b)
    assert relative_error(out, x, w) < 0.2
