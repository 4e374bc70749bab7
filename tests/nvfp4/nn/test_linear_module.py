"""The Linear module: its results, and its weight through every way that a module travels."""

import copy
import io

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._format.tensor import operand
from archflags_nvfp4._ops import matmul_ops, pack
from tests.nvfp4.nn.layers import assert_same_bytes, checkpoint, on_each_device
from tests.nvfp4.products import HALF_TYPES, Expected, Random, check, guarded, guarded_allocations


@on_each_device
@pytest.mark.parametrize("dtype", HALF_TYPES)
@pytest.mark.parametrize("leading", [(), (0,), (1,), (2, 9), (3, 1, 50)])
def test_matches_the_fp64_product(device, dtype, leading):
    random = Random(device)
    w, bias = random.nvfp4(130, 464), random.dense(130, dtype=dtype)
    x = random.dense(*leading, 464, dtype=dtype)
    out = nvfp4.Linear(w, bias)(x)
    assert out.shape == (*leading, 130) and out.dtype == dtype
    check(out.view(-1, 130), x.view(-1, 464), w, bias)


@on_each_device
def test_quantizes_a_torch_layer(device):
    torch.manual_seed(0)
    source = torch.nn.Linear(64, 48, device=device)
    x = Random(device).dense(5, 64)
    check(
        nvfp4.Linear(source)(x), x, nvfp4.quantize(source.weight.detach()), source.bias.bfloat16()
    )


@on_each_device
@pytest.mark.parametrize("convention", [None, "modelopt", "compressed-tensors"])
def test_quantize_input_uses_the_checkpoints_activation_scale(device, convention):
    tensors = checkpoint(convention, device)
    if convention is None:
        del tensors["input_scale"]
    layer = nvfp4.read_layer(tensors)
    x = Random(device).dense(2, 7, 464) * 4  # the stored amax, 5.4, clips these
    amax = None if convention is None else layer.input_scale * 2688
    out = nvfp4.Linear(tensors, quantize_input=True)(x)
    assert out.shape == (2, 7, 130)
    check(out.view(14, 130), nvfp4.quantize(x.view(14, 464), amax), layer.weight, layer.bias)


@on_each_device
def test_moves_and_casts_keep_every_bit(device):
    tensors = checkpoint("compressed-tensors")
    module = nvfp4.Linear(tensors).to(device, torch.float16).type(torch.float16).cpu().to(device)
    assert_same_bytes(module.state_dict(), {**tensors, "bias": tensors["bias"].half()})
    x = Random(device).dense(3, 464, dtype=torch.float16)
    check(module(x), x, nvfp4.read_layer(tensors).weight.to(device), module.bias)


@on_each_device
def test_a_pickle_opens_on_a_cpu(device):
    tensors = checkpoint("modelopt", device)
    module, file = nvfp4.Linear(tensors), io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    assert_same_bytes(torch.load(file, "cpu", weights_only=False).state_dict(), tensors)
    x = Random(device).dense(3, 464)
    assert torch.equal(copy.deepcopy(module)(x), module(x))


@on_each_device
def test_keeps_one_copy_of_the_weight(device):
    module = nvfp4.Linear(Random(device).nvfp4(256, 512))
    assert sum(b.untyped_storage().nbytes() for b in module.buffers()) == 256 * 512 * 9 // 16 + 4


@on_each_device
@pytest.mark.parametrize("quantize_input", [False, True])
def test_compiles_whole(device, quantize_input):
    torch.compiler.reset()
    module = nvfp4.Linear(checkpoint("modelopt", device), quantize_input=quantize_input)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for rows in (3, 40):
        x = Random(device, guards=False).dense(2, rows, 464)
        assert torch.equal(compiled(x), module(x))


def test_bad_arguments_name_the_fix():
    w = Random("cpu").nvfp4(12, 32)
    with pytest.raises(TypeError, match="quantize"):
        nvfp4.Linear(torch.ones(12, 32))
    with pytest.raises(TypeError, match="bias is a bool"):
        nvfp4.Linear(w, bias=False)
    with pytest.raises(TypeError, match="x is a QuantizedTensor"):
        nvfp4.Linear(w)(w)
    with pytest.raises(ValueError, match="in_features a multiple of 16"):
        nvfp4.Linear(torch.nn.Linear(24, 8))
    with pytest.raises(ValueError, match="12 floats"):
        nvfp4.Linear(w, torch.ones(13))
    with pytest.raises(ValueError, match="rht=False"):
        nvfp4.Linear(nvfp4.quantize(torch.ones(16, 32), rht=True))
    for quantize_input in (False, True):
        with pytest.raises(ValueError, match="last dimension of x to be 32"):
            nvfp4.Linear(w, quantize_input=quantize_input)(torch.ones(2, 16).bfloat16())
        with pytest.raises(ValueError, match=r"x is torch\.float32"):
            nvfp4.Linear(w, quantize_input=quantize_input)(torch.ones(2, 32))


@pytest.mark.gpu
def test_a_chain_of_layers_replays_with_new_inputs():
    """Each kernel may start before the previous one ends, so a missing wait would show here."""
    random = Random("cuda")
    weights = [random.nvfp4(2048, 2048, global_scale=0.006) for _ in range(6)]
    layers = [nvfp4.Linear(w) for w in weights]
    values, graph = [random.dense(4, 2048)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for layer in layers:
            values.append(layer(values[-1]))
    for _ in range(5):
        values[0].copy_(random.dense(4, 2048))
        graph.replay()
        for x, w, out in zip(values, weights, values[1:], strict=False):
            check(out, x, w)


@pytest.mark.gpu
def test_a_disabled_variant_leaves_the_weight_unpacked(monkeypatch):
    monkeypatch.setenv("ARCHFLAGS_DISABLE", "linear:sm90")
    random = Random("cuda")
    w, x = random.nvfp4(130, 464), random.dense(3, 464)
    check(nvfp4.Linear(w)(x), x, w)


@pytest.fixture
def packing():
    if not pack.can_pack(torch.device("cuda")):
        pytest.skip("this GPU has no packed layout")


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["linear", "swizzled"])
@pytest.mark.parametrize(("rows", "cols"), [(1, 16), (12, 48), (130, 464), (257, 1040)])
def test_packing_keeps_every_code_and_scale(packing, layout, rows, cols):
    random = Random("cuda")
    data, scales = random.bytes(0, 256, rows, cols // 2), random.bytes(0, 128, rows, cols // 16)
    w = nvfp4.QuantizedTensor(data, scales, torch.ones((), device="cuda"), "linear")
    back = pack.plain(pack.pack(operand(guarded(w.with_layout(layout)))), rows, cols)
    assert torch.equal(back.data, data) and torch.equal(back.scales, scales)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", HALF_TYPES)
@pytest.mark.parametrize("m", [1, 8, 9, 16, 17, 33, 65, 129, 257, 1100])
@pytest.mark.parametrize(("n", "k"), [(1, 16), (130, 1040), (8448, 2560), (40_001, 464)])
def test_every_packed_tile_and_split_count(packing, dtype, m, n, k):
    """Wide weights lead to the large tiles, and to blocks that take several tiles."""
    random = Random("cuda")
    w, x, bias = random.nvfp4(n, k), random.dense(m, k, dtype=dtype), random.dense(n, dtype=dtype)
    weight = guarded(pack.pack(operand(w)).data), None, w.global_scale, pack.LAYOUT, n, k
    expected = Expected(x, w, bias)
    for splits in range(k // 128 + 3):
        with guarded_allocations():
            out = matmul_ops.linear(x, *weight, bias, None, splits)
        expected.check(out, f"with {splits} splits")
