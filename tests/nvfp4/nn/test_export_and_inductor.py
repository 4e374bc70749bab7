"""A model of NVFP4 layers and ops through torch.export and Inductor, against its eager self."""

import io

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.products import Random

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
pytestmark = pytest.mark.parametrize("device", ["cpu", CUDA])


class Model(torch.nn.Module):
    """Each matmul op. What lies between them is exact, so no compiler may change a bit."""

    def __init__(self, device, seed=0):
        super().__init__()
        random = Random(device, seed, guards=False)
        self.up = nvfp4.Linear(random.nvfp4(144, 80), random.dense(144))
        self.down = nvfp4.Linear(random.nvfp4(48, 144), quantize_input=True)
        self.experts = [random.nvfp4(24, 48), random.nvfp4(24, 48)]

    def forward(self, x, sizes):
        # The transposes invite Inductor to hand an op other strides than it was traced with.
        hidden = self.down(self.up(x).relu().T.contiguous().T) * 2
        shards = nvfp4.grouped_gemm([nvfp4.quantize(hidden)] * 2, self.experts)
        return -nvfp4.grouped_linear(hidden, self.experts, sizes), torch.cat(shards, dim=1)


def inputs(device, rows):
    x = Random(device, seed=rows, guards=False).dense(rows, 80)
    return x, torch.tensor([2, rows - 2], dtype=torch.int32, device=device)


def assert_same_results(function, model, device, rows=(5, 40, 130)):
    for count in rows:
        arguments = inputs(device, count)
        torch.testing.assert_close(function(*arguments), model(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_survives_a_file_and_takes_any_batch(device, strict):
    model, file = Model(device), io.BytesIO()
    shapes = [{0: torch.export.Dim("rows", min=2, max=4096)}, None]
    program = torch.export.export(model, inputs(device, 7), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    assert_same_results(torch.export.load(file).module(), model, device)


def test_decompositions_leave_the_ops_whole(device):
    model = Model(device)
    program = torch.export.export(model, inputs(device, 7)).run_decompositions()
    called = {str(node.target) for node in program.graph.nodes}
    for op in "linear", "gemm", "quantize", "grouped_gemm", "grouped_linear":
        assert f"archflags_nvfp4.{op}.default" in called
    assert_same_results(program.module(), model, device, rows=[7])


def test_inductor_compiles_one_graph_that_sees_new_weights(device):
    torch.compiler.reset()
    model = Model(device)
    options = {"cpp.vec_isa_ok": False}  # probing the CPU takes longer than compiling
    compiled = torch.compile(model, fullgraph=True, dynamic=True, options=options)
    assert_same_results(compiled, model, device)
    model.load_state_dict(Model(device, seed=1).state_dict())
    assert_same_results(compiled, model, device, rows=[5])
