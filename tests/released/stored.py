"""What users store of the NVFP4 library, and what can be seen of each thing once it is open."""

from pathlib import Path

import torch
from safetensors.torch import save_file

import archflags_nvfp4 as nvfp4

DATA = Path(__file__).parent / "data"
CONVENTIONS = ("modelopt", "compressed-tensors")
ROWS, COLS = 136, 144  # more than one tile of scales, and of Hopper's packed layout, each way


def random(*shape, seed, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def observe(value, x):
    """All that the public names show of a stored object, as plain data. A layer is given `x`."""
    if isinstance(value, nvfp4.QuantizedTensor):
        names = "data scales global_scale inverse_global_scale layout columnwise rht shape"
        seen = {"values": nvfp4.dequantize(value, torch.float32)[-4:].clone()}
    elif isinstance(value, nvfp4.CheckpointLayer):
        names = "bias input_scale inverse_input_scale convention"
        seen = {"weight": observe(value.weight, x)}
    else:
        names = "in_features out_features quantize_input"
        seen = {
            "state": dict(value.state_dict()),
            "product": value(x[:, : value.in_features].to(value.weight.device)),
        }
    return seen | {name: getattr(value, name) for name in names.split()}


def _layer(convention, device, input_scale=None):
    weight = nvfp4.quantize(random(24, 48, seed=1).to(device) / 7)
    layer = nvfp4.CheckpointLayer(weight, random(24, seed=2).to(device), input_scale)
    state = nvfp4.write_layer(layer, convention=convention)
    if convention == "compressed-tensors":  # a divisor that is not the reciprocal of its reciprocal
        state["weight_global_scale"] = torch.tensor([7000.001], device=device)
    return nvfp4.read_layer(state)


def _linears(device):
    scale = torch.tensor(0.0011, device=device)
    large = nvfp4.quantize(random(ROWS, COLS, seed=3).to(device) / 12)
    return {
        "plain": nvfp4.Linear(large),
        "bias": nvfp4.Linear(_layer("modelopt", device)),
        "divisor": nvfp4.Linear(_layer("compressed-tensors", device)),
        "measured_input": nvfp4.Linear(_layer("modelopt", device), quantize_input=True),
        "input_scale": nvfp4.Linear(_layer("modelopt", device, scale), quantize_input=True),
        "input_divisor": nvfp4.Linear(_layer("compressed-tensors", device, scale), None, True),
    }


def record_objects(folder, device):
    folder.mkdir(parents=True, exist_ok=True)
    matrix, linears = random(32, 48, seed=4).to(device), _linears(device)
    layer = _layer("compressed-tensors", device, torch.tensor(0.0011, device=device))
    objects = {
        **linears,
        "swizzled": nvfp4.quantize(matrix),
        "row_major": nvfp4.quantize(matrix, layout="linear", block=(16, 16)),
        "columnwise": nvfp4.quantize(matrix, columnwise=True, rht=True, seed=5),
        "layer": layer,
    }
    torch.save(objects, folder / "objects.pt")
    save_file(torch.nn.ModuleDict(linears).state_dict(), folder / "model.safetensors")
    x = random(5, COLS, seed=6, dtype=torch.bfloat16)
    seen = {name: observe(value, x) for name, value in objects.items()}
    written = {}
    for convention in CONVENTIONS:
        state = nvfp4.write_layer(layer, "proj", convention)
        save_file(state, folder / f"{convention}.safetensors")
        written[convention] = observe(nvfp4.read_layer(state, "proj"), x)
    expected = {"x": x, "objects": seen, "linears": list(linears), "written": written}
    torch.save(expected, folder / "objects.expected.pt")


class Layers(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.layers = torch.nn.ModuleDict(_linears(device))

    def forward(self, x):
        return {name: layer(x[:, : layer.in_features]) for name, layer in self.layers.items()}


class Ops(torch.nn.Module):
    """Every op. No product is quantized, so a last bit of one cannot grow into a whole code."""

    def forward(self, x, w, sizes):
        a, b = nvfp4.quantize(x, 3.0, "linear"), nvfp4.quantize(w, block=(16, 16))
        rowwise, columnwise = nvfp4.quantize_both(x, rht=True, seed=7)
        splits = nvfp4.split_quantize(x, [16, 0, 32], rht=True)
        tensors = [a, b, rowwise, columnwise, *splits[2]]
        products = [
            nvfp4.gemm(a, b, w[:, 0].half(), torch.float16),
            nvfp4.linear(x, b, w[:, 1]),
            *nvfp4.grouped_gemm(splits, splits, columnwise=True),
            nvfp4.grouped_linear(x, [b, nvfp4.quantize(-w)], sizes, w[:2, :16]),
        ]
        return {
            "quantized": [[q.data, q.scales, q.global_scale] for q in tensors],
            "values": [nvfp4.dequantize(a), nvfp4.dequantize(columnwise, torch.float32)],
            "product": products,
        }


def _save_program(path, module, calls, dynamic_shapes=None):
    program = torch.export.export(module, calls[0], dynamic_shapes=dynamic_shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # the paths of the recording machine
    torch.export.save(program, path)
    results = [{"inputs": call, "outputs": module(*call)} for call in calls]
    torch.save(results, path.with_suffix(".expected.pt"))


def record_programs(folder, device):
    def half(*shape, seed):
        return random(*shape, seed=seed, dtype=torch.bfloat16).to(device)

    folder.mkdir(parents=True, exist_ok=True)
    calls = [(half(rows, COLS, seed=rows),) for rows in (3, 24)]
    _save_program(folder / "layers.pt2", Layers(device), calls, [{0: torch.export.Dim.DYNAMIC}])
    sizes = torch.tensor([40, 8], dtype=torch.int32, device=device)
    _save_program(folder / "ops.pt2", Ops(), [(half(48, 32, seed=8), half(16, 32, seed=9), sizes)])
