"""QuantizedTensor among torch's tools, and the memory that a CPU needs to make one."""

import io
import sys
import warnings

import pytest
import torch
from torch.utils import _pytree as pytree

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._format import reference
from tests.nvfp4.quantize_cases import MODES, assert_same, assert_same_bits, wide
from tests.tools import ROOT, run


def test_torch_load_takes_it_by_default_under_a_public_name():
    q, file = nvfp4.quantize(wide(32, 48).requires_grad_(), columnwise=True, rht=True), io.BytesIO()
    torch.save(q, file)
    assert b"archflags_nvfp4\nQuantizedTensor" in file.getvalue()
    with torch.serialization.safe_globals([nvfp4.QuantizedTensor]):
        pass
    file.seek(0)
    assert_same(torch.load(file), q)


@pytest.mark.parametrize("convention", ["modelopt", "compressed-tensors"])
def test_it_is_a_pytree_of_its_tensors(convention):
    q = nvfp4.read_layer(nvfp4.write_layer(nvfp4.quantize(wide(8, 48)), "", convention)).weight
    leaves, spec = pytree.tree_flatten(q)
    assert all(isinstance(leaf, torch.Tensor) for leaf in leaves)
    assert pytree.treespec_loads(pytree.treespec_dumps(spec)) == spec
    copy = pytree.tree_map(torch.clone, q)
    assert_same(copy, q)
    assert (copy.inverse_global_scale is None) == (convention == "modelopt")


def test_it_enters_and_leaves_an_exported_program():
    class Again(torch.nn.Module):
        def forward(self, q):
            return nvfp4.quantize(nvfp4.dequantize(q), layout="linear", rht=True)

    q, file = nvfp4.quantize(wide(8, 48)), io.BytesIO()
    torch.export.save(torch.export.export(Again(), (q,)), file)
    file.seek(0)
    assert_same(torch.export.load(file).module()(q), Again()(q))


def test_a_layout_that_is_left_open_is_warned_of():
    q, small = nvfp4.quantize(wide(128, 64)), nvfp4.quantize(wide(8, 48))
    with pytest.warns(UserWarning, match="pass layout='linear'") as caught:
        wrapped = nvfp4.QuantizedTensor(q.data, q.scales, q.global_scale)
    assert caught[0].filename == __file__ and type(wrapped.layout) is str
    assert_same(wrapped, q)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nvfp4.QuantizedTensor(q.data, q.scales, q.global_scale, "swizzled").to("cpu")
        nvfp4.QuantizedTensor(small.data, small.scales, small.global_scale)


def test_wrapping_compiles():
    def values(data, scales, global_scale):
        return nvfp4.dequantize(nvfp4.QuantizedTensor(data, scales, global_scale))

    q = nvfp4.quantize(wide(8, 48))
    compiled = torch.compile(values, fullgraph=True, backend="eager")
    assert_same_bits(compiled(q.data, q.scales, q.global_scale), nvfp4.dequantize(q))


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
@pytest.mark.parametrize("values", [256, 4096])
def test_the_references_tiles_do_not_show_in_its_results(mode, values, monkeypatch):
    x = wide(80, 304)
    whole = nvfp4.quantize(x, **mode)
    decoded = nvfp4.dequantize(whole)
    monkeypatch.setattr(reference, "_TILE_VALUES", values)
    assert_same(nvfp4.quantize(x, **mode), whole)
    assert_same_bits(nvfp4.dequantize(whole), decoded)


PEAK = """
import resource, torch, archflags_nvfp4 as nvfp4
torch.set_num_threads(1)
calls = [
    lambda x: nvfp4.dequantize(nvfp4.quantize(x)),
    lambda x: nvfp4.quantize(x.view(16, -1), block=(16, 16), seed=1),
    lambda x: nvfp4.quantize_both(x, rht=True),
]
for call in calls:
    call(torch.ones(16, 16))
x = torch.ones(1024, 4096, dtype=torch.bfloat16)
before = resource.getrusage(0).ru_maxrss
for call in calls:
    call(x)
print((resource.getrusage(0).ru_maxrss - before) * 1024 / x.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_a_cpu_needs_at_most_three_times_the_input():
    output = run(sys.executable, "-c", PEAK, env={"PYTHONPATH": ROOT / "nvfp4"}).stdout
    assert float(output.split()[-1]) <= 3
