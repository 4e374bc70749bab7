"""Files that the release wrote open whole, and compute what they computed then."""

import sys

import pytest
import torch
from safetensors.torch import load_file

import archflags_nvfp4 as nvfp4
from archflags_nvfp4 import CheckpointLayer, Linear, QuantizedTensor
from tests.released.commands import CHECKOUT
from tests.released.stored import CONVENTIONS, DATA, observe
from tests.tools import run

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def assert_same(actual, expected, where=""):
    """Bit for bit, but a product may be summed in another order, and so round the other way."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), where
        for key in expected:
            assert_same(actual[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{where}/{index}")
    elif isinstance(expected, torch.Tensor):
        rtol, atol = (torch.finfo(expected.dtype).eps, 1e-4) if "/product" in where else (0, 0)
        assert actual.dtype == expected.dtype, where
        torch.testing.assert_close(
            actual.cpu().double(),
            expected.double(),
            rtol=rtol,
            atol=atol,
            msg=lambda text: f"{where}: {text}",
        )
    else:
        assert actual == expected, where


@pytest.fixture(params=["cpu", "hopper"], ids="made-on-{}".format)
def folder(request):
    return DATA / request.param


@pytest.fixture
def expected(folder):
    return torch.load(folder / "objects.expected.pt", "cpu")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("weights_only", [False, True])
def test_pickles(folder, expected, device, weights_only):
    with torch.serialization.safe_globals([CheckpointLayer, Linear, QuantizedTensor]):
        objects = torch.load(folder / "objects.pt", device, weights_only=weights_only)
    seen = {name: observe(value, expected["x"]) for name, value in objects.items()}
    assert_same(seen, expected["objects"])


@pytest.mark.parametrize("device", DEVICES)
def test_a_state_dict_loads_into_new_layers(folder, expected, device):
    recorded = {name: expected["objects"][name] for name in expected["linears"]}
    model = torch.nn.ModuleDict()
    for name, old in recorded.items():
        blank = torch.nn.Linear(old["in_features"], old["out_features"], "bias" in old["state"])
        model[name] = Linear(blank.to(device), quantize_input=old["quantize_input"])
    model.load_state_dict(load_file(folder / "model.safetensors"))
    assert_same({name: observe(layer, expected["x"]) for name, layer in model.items()}, recorded)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_written_layer_is_read_and_written_unchanged(folder, expected, convention):
    state = load_file(folder / f"{convention}.safetensors")
    layer = nvfp4.read_checkpoint(state)["proj"]
    assert_same(observe(layer, None), expected["written"][convention])
    assert_same(nvfp4.write_layer(layer, "proj"), state)


def check_program(path, where):
    program = torch.export.load(path)
    module = program.module()
    calls = torch.load(path.with_suffix(".expected.pt"))
    assert calls
    for call in calls:
        outputs = torch.utils._pytree.tree_map(torch.Tensor.cpu, call["outputs"])
        assert_same(module(*call["inputs"]), outputs, where)
    return program


PROGRAMS = pytest.mark.parametrize(("name", "where"), [("layers", "/product"), ("ops", "")])


@PROGRAMS
def test_exported_programs(name, where):
    check_program(DATA / "cpu" / f"{name}.pt2", where)


@pytest.mark.gpu
@PROGRAMS
def test_programs_exported_on_hopper(name, where):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("only Hopper reads Hopper's packed weight")
    program = check_program(DATA / "hopper" / f"{name}.pt2", where)
    assert any("packed" in node.args for node in program.graph.nodes) == (name == "layers")


@pytest.mark.parametrize(
    "statement",
    [
        "torch.load('objects.pt', weights_only=False)",
        "from archflags_nvfp4 import Linear; torch.export.load('ops.pt2')",
    ],
    ids=["pickles", "programs"],
)
def test_files_open_with_only_the_documented_imports(statement):
    run(sys.executable, "-c", f"import torch; {statement}", cwd=DATA / "cpu", env=CHECKOUT)
