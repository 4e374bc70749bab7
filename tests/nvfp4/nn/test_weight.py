"""`Linear.weight`, as torch's own modules, other people's models and tracers use it."""

import copy
import dataclasses
import io

import pytest
import torch
from torch.nn.functional import linear

import archflags_nvfp4 as nvfp4
from tests.nvfp4.nn.layers import assert_same_bytes, checkpoint, conventions, inputs
from tests.nvfp4.products import Random


def swap(model, skip=()):
    """Quantize the linear layers in place, and return a twin that has their decoded weights."""
    twin = copy.deepcopy(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear) and name not in skip:
            layer = nvfp4.Linear(module)
            model.set_submodule(name, layer)
            decoded = nvfp4.dequantize(layer.weight, module.weight.dtype)
            twin.get_submodule(name).weight = torch.nn.Parameter(decoded)
    return twin


def assert_near(actual, expected):
    assert (actual - expected).float().norm() < 0.02 * expected.float().norm()


def test_it_has_a_tensors_attributes_and_reads_nothing_for_them(place):
    layer = nvfp4.Linear(torch.nn.Linear(32, 24, device=place, dtype=torch.float16))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        w = layer.weight
        seen = w.shape, w.size(1), w.ndim, w.numel(), w.dtype, w.device.type, w.requires_grad
    assert seen == ((24, 32), 32, 2, 768, torch.float16, place, False)
    assert not profile.events()
    assert isinstance(w, torch.Tensor) and isinstance(w, nvfp4.QuantizedTensor)
    assert layer.float().weight.dtype == torch.float16
    assert layer.bfloat16().weight.dtype == copy.deepcopy(layer).weight.dtype == torch.bfloat16
    assert nvfp4.Linear(torch.nn.Linear(32, 24)).weight.dtype == torch.bfloat16


@conventions
def test_it_is_still_the_quantized_tensor(place, convention):
    tensors = checkpoint(convention, place)
    q, w = nvfp4.read_layer(tensors).weight, nvfp4.Linear(tensors).weight
    file = io.BytesIO()
    torch.save(w, file)
    file.seek(0)
    copies = torch.load(file), copy.deepcopy(w), dataclasses.replace(w), w.with_layout("linear")
    for each in w, w.to("cpu"), *copies:
        assert (each.rows, each.cols, each.rht, each.columnwise) == (130, 464, False, False)
        assert_same_bytes(*(nvfp4.write_layer(t, "", convention) for t in (each, q)))
    x = inputs(place).requires_grad_()
    out = nvfp4.linear(x, w)
    assert torch.equal(out, nvfp4.linear(x, q))
    out.sum().backward()
    assert repr(w).startswith("QuantizedTensor(shape=(130, 464)")


@pytest.mark.parametrize("terms", [False, True])
def test_to_torch_it_is_the_matrix_that_the_layer_multiplies_by(place, terms):
    layer, x = nvfp4.Linear(checkpoint("modelopt", place, terms=terms)), inputs(place)
    w = layer.weight
    assert torch.equal(linear(x, w, layer.bias), layer(x))
    assert torch.equal(nvfp4.Linear(w, layer.bias)(x), layer(x))
    for product in x @ w.T, x @ w.detach().t(), x.float() @ w.float().T, x @ w.to(x.dtype).T:
        assert_near(product, linear(x, w))
    assert w[3].tolist() == w.tolist()[3]


@pytest.mark.parametrize(
    "write",
    [
        "layer.weight.data = other.weight.data",
        "layer.weight.global_scale = other.weight.global_scale",
        "layer.weight = other.weight",
        "layer.weight = torch.nn.Parameter(torch.ones(130, 464))",
        "layer.weight.data.copy_(other.weight.data)",
        "layer.weight.scales.copy_(other.weight.scales)",
        "layer.weight.global_scale.mul_(2)",
        "layer.weight_scale.copy_(other.weight_scale)",
        "layer.weight_scale = other.weight_scale",
        "layer.weight.mul_(2)",
        "layer.weight[0] = 1",
        "layer.weight.detach().T[0].zero_()",
        "torch.nn.init.normal_(layer.weight)",
        "torch.add(other.weight, 1, out=layer.weight)",
        "layer.weight.requires_grad_()",
    ],
)
@conventions
def test_a_write_takes_effect_or_raises(place, convention, write):
    layer, other = (nvfp4.Linear(checkpoint(convention, place, seed)) for seed in (0, 1))
    before = layer(inputs(place))
    try:
        exec(write, {"torch": torch, "layer": layer, "other": other})
    except (AttributeError, RuntimeError) as error:
        assert "is frozen" in str(error) or "inference tensor" in str(error)
        assert torch.equal(layer(inputs(place)), before)
    else:
        assert not torch.equal(layer(inputs(place)), before)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_torchs_transformer_runs(place, mode):
    """Without gradients it looks for a fused path, and attention uses `out_proj.weight` itself."""
    torch.manual_seed(0)
    model = torch.nn.Transformer(64, 2, 1, 1, 64, 0.0, batch_first=True)
    twin = swap(model.to(place, torch.bfloat16).eval())
    assert isinstance(model.encoder.layers[0].self_attn.out_proj, nvfp4.Linear)
    x = Random(place, guards=False).dense(2, 5, 64)
    padding = torch.arange(5, device=place).expand(2, 5) > 3
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    with mode():
        out = model(x, x, **masks)
    assert_near(out, twin(x, x, **masks))
    if mode is torch.enable_grad:
        out[..., 0].sum().backward()
        assert model.encoder.layers[0].self_attn.in_proj_weight.grad.any()


class UsesWeight(torch.nn.Module):
    def __init__(self, place):
        super().__init__()
        self.layer = nvfp4.Linear(checkpoint("compressed-tensors", place, terms=True))
        self.attention = torch.nn.MultiheadAttention(64, 2, device=place, dtype=torch.bfloat16)
        swap(self.attention)

    def forward(self, x):
        w = self.layer.weight
        x = x.to(w.device, w.dtype).view(-1, w.shape[1])
        few = x[:, :64]
        attended = self.attention(few, few, few)[0]
        return self.layer(x), nvfp4.linear(x, w), linear(x, w), x @ w.T, attended


def test_it_compiles_and_exports(place):
    model, x = UsesWeight(place), inputs(place).float()
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for traced in compiled, torch.export.export(model, (x,)).module():
        torch.testing.assert_close(traced(x), model(x))


def test_its_attributes_leave_nothing_in_an_exported_program(place):
    class Asks(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nvfp4.Linear(checkpoint("modelopt", place))

        def forward(self, x):
            w = self.layer.weight
            return x.to(w.dtype) * w.size(0) * w.ndim + w.is_cuda

    model, x = Asks(), inputs(place)
    program = torch.export.export(model, (x,))
    assert "archflags" not in program.graph_module.code
    assert torch.equal(program.module()(x), model(x))


def test_it_may_be_an_argument_of_a_compiled_function(place):
    w, x = nvfp4.Linear(checkpoint("modelopt", place)).weight, inputs(place)
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x, w: nvfp4.linear(x, w) + 1, fullgraph=True, backend="aot_eager"
    )
    assert torch.equal(compiled(x, w), nvfp4.linear(x, w) + 1)


def test_an_exported_program_names_a_packed_layout(place):
    layer, x = nvfp4.Linear(checkpoint("modelopt", place)), inputs(place)
    file = io.BytesIO()
    torch.export.save(torch.export.export(layer, (x,)), file)
    file.seek(0)
    program = torch.export.load(file)
    assert ("'packed-sm90-v1'" in program.graph_module.code) == (layer._data.dim() == 1)
    assert "'packed'" not in program.graph_module.code
    assert torch.equal(program.module()(x), layer(x))


def tiny(name, place, **sizes):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        name, vocab_size=64, hidden_size=64, num_hidden_layers=1, **sizes
    )
    return transformers.AutoModelForCausalLM.from_config(config).to(place, torch.bfloat16).eval()


LLAMA = {"intermediate_size": 128, "num_attention_heads": 2}


@pytest.mark.parametrize(
    "name, sizes",
    [
        ("llama", LLAMA),
        (
            "mamba2",
            {"num_heads": 8, "head_dim": 16, "n_groups": 1, "state_size": 16, "chunk_size": 8},
        ),
    ],
)
def test_a_transformers_model_runs(place, name, sizes):
    """Mamba2 casts to `lm_head.weight.dtype`."""
    model, tokens = tiny(name, place, **sizes), torch.arange(8, device=place)[None]
    twin = swap(model)
    with torch.no_grad():
        assert_near(model(tokens).logits, twin(tokens).logits)


def test_peft_trains_lora_on_top(place):
    peft = pytest.importorskip("peft")
    model, tokens = tiny("llama", place, **LLAMA), torch.arange(8, device=place)[None]
    gradients = []
    for base in swap(model), model:
        config = peft.LoraConfig(r=4, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
        config._register_custom_module({nvfp4.Linear: peft.tuners.lora.Linear})
        torch.manual_seed(1)
        tuned = peft.get_peft_model(base, config)
        tuned(tokens, labels=tokens).loss.backward()
        gradients.append([p.grad for p in tuned.parameters() if p.requires_grad])
    assert len(gradients[1]) == 4
    for actual, expected in zip(gradients[1], gradients[0], strict=True):
        assert (actual - expected).norm() < 0.05 * expected.norm()
