"""A large bf16 batch of a layer with no packed weight is multiplied by torch, a slab at a time."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._format.tensor import operand
from archflags_nvfp4._ops import slabs
from archflags_nvfp4._ops.matmul_problems import Linear
from tests.nvfp4.nn.layers import on_each_device
from tests.nvfp4.products import LAYOUTS, Random, check


def check_decoded(out, x, w, bias=None):
    """As `check`, for the weight in bf16. cuBLAS may also round the sums of slices of K."""
    x, values = x.double(), nvfp4.dequantize(w).double()
    expected = x @ values.T + (0 if bias is None else bias)
    typical = (x.square() @ values.square().T).sqrt()
    assert (
        out.is_contiguous() and ((out - expected).abs() <= (expected.abs() + typical) / 128).all()
    )


@on_each_device
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n, has_bias", [(1, True), (130, False), (648, True), (777, False)])
def test_any_number_of_slabs(monkeypatch, device, layout, n, has_bias):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 2 * 256 * 48)
    random = Random(device)
    x, w = random.dense(513, 2, 48).transpose(0, 1), random.nvfp4(n, 48, layout)
    bias = random.dense(n) if has_bias else None
    flat = Linear(x, operand(w), n, 48, bias).flat()
    check_decoded(slabs.multiply(*flat), x, w, bias)
    if n == 648:
        assert set(torch.library.opcheck(slabs.linear, flat).values()) == {"SUCCESS"}


@pytest.fixture
def unpacked(monkeypatch):
    monkeypatch.setenv("ARCHFLAGS_DISABLE", "linear:sm90")


@pytest.mark.gpu
def test_only_a_large_bf16_batch_is_decoded(unpacked):
    random = Random("cuda")
    w, x = random.nvfp4(136, 464), random.dense(1024, 464)
    layer = nvfp4.Linear(w)
    for rows, op in (x, "dequantize"), (x[1:], "linear"), (x.half(), "linear"):
        assert [choice.op for choice in nvfp4.which(layer, rows)] == [op]
        (check if op == "linear" else check_decoded)(layer(rows), rows, w)
    torch.compiler.reset()
    out = torch.compile(layer, fullgraph=True, backend="aot_eager")(x.requires_grad_())
    assert out.requires_grad and torch.equal(out, layer(x.detach()))


@pytest.mark.gpu
def test_it_holds_one_slab_at_a_time(unpacked, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 4 << 20)
    random = Random("cuda")
    layer, x = nvfp4.Linear(random.nvfp4(8192, 2048)), random.dense(1024, 2048)
    size = layer(x).nbytes  # cuBLAS has its own workspace from here on
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    layer(x)
    assert torch.cuda.max_memory_allocated() - before < size + 1.6 * slabs.SLAB_BYTES
