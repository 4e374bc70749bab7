"""The quantizer among torch's features: compilation, graphs, streams and threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._ops import quantize_ops as ops
from tests.nvfp4.quantize_cases import assert_same, assert_same_bits, wide
from tests.nvfp4.variants import gpu_variants
from tests.tools import ROOT, run

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def every_op(x, seed, splits=(16, 0, 32), variant=None):
    """Quantized tensors, and the values of each."""
    quantized = [
        nvfp4.quantize(x, variant=variant),
        nvfp4.quantize(x, 2.5, "linear", (16, 16), True, True, seed, variant=variant),
        *nvfp4.quantize_both(x, rht=True, variant=variant),
    ]
    for pair in nvfp4.split_quantize(x, splits, rht=True, variant=variant):
        quantized += pair
    return quantized, [nvfp4.dequantize(q, variant=variant) for q in quantized]


def assert_same_results(actual, expected):
    for one, other in zip(actual[0], expected[0], strict=True):
        assert_same(one, other)
    for one, other in zip(actual[1], expected[1], strict=True):
        assert_same_bits(one, other)


@devices
def test_opcheck(device):
    x = wide(48, 80).to(device)
    amax, seed = torch.tensor(2.0, device=device), torch.tensor(3, device=device)
    q = nvfp4.quantize(x)
    parts = q.data, q.scales, q.global_scale, "swizzled"
    for op, arguments in [
        (ops.quantize, (x, None, None, "swizzled", False, False, False, None)),
        (ops.quantize, (x.T, amax, seed, "linear", True, True, True, None)),
        (ops.quantize_both, (x, None, "swizzled", False, True, None)),
        (ops.split_quantize, (x, [16, 0, 32], None, "swizzled", False, True, None)),
        (ops.dequantize, (*parts, False, torch.bfloat16, False, False, None)),
        (ops.dequantize, (*parts, True, torch.float32, True, True, None)),
    ]:
        torch.library.opcheck(op, arguments)


@pytest.mark.parametrize(
    "device, backend",
    [
        ("cpu", "aot_eager"),
        pytest.param("cpu", "inductor", marks=pytest.mark.slow),
        pytest.param("cuda", "inductor", marks=pytest.mark.gpu),
    ],
)
def test_compile_as_one_graph(device, backend):
    torch.compiler.reset()
    compiled = torch.compile(every_op, fullgraph=True, backend=backend)
    # The second call makes the shape, the seed and the splits symbolic.
    for cols, seed, splits in (80, 1, [16, 0, 32]), (48, 2, [32, 0, 144]):
        x = wide(sum(splits), cols).to(device)
        assert_same_results(compiled(x, seed, splits), every_op(x, seed, splits))


def test_a_quantized_tensor_crosses_graph_boundaries():
    def convert(q):
        return nvfp4.dequantize(q.with_layout("linear").to("cpu"))

    q = nvfp4.quantize(wide(12, 48))
    compiled = torch.compile(convert, fullgraph=True, backend="aot_eager")
    assert_same_bits(compiled(q), nvfp4.dequantize(q))


def test_the_first_use_may_be_inside_a_compiled_function():
    program = (
        "import torch, archflags_nvfp4 as nvfp4\n"
        "f = lambda x: nvfp4.dequantize(nvfp4.quantize(x))\n"
        "assert torch.compile(f, fullgraph=True, backend='eager')(torch.ones(2, 16)).sum() == 32"
    )
    run(sys.executable, "-c", program, env={"PYTHONPATH": ROOT / "nvfp4"})


@devices
def test_results_carry_no_gradient(device):
    x = wide(48, 32).to(device).requires_grad_()
    quantized, values = every_op(x, 1)
    assert not any(q.global_scale.requires_grad for q in quantized)
    assert not any(value.requires_grad for value in values)
    quantized[0].global_scale.requires_grad_()
    assert not nvfp4.dequantize(quantized[0]).requires_grad


@pytest.mark.parametrize("variant", gpu_variants("quantize"))
def test_a_graph_replays_with_new_inputs(variant):
    x, seed = wide(48, 80).cuda(), torch.tensor(0, device="cuda")
    every_op(x, seed, variant=variant)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = every_op(x, seed, variant=variant)
    for step in 1, 2:
        new = wide(48, 80, seed=step) / 8**step  # smaller, so that a stale amax shows
        x.copy_(new)
        seed.fill_(step)
        graph.replay()
        assert_same_results(results, every_op(new, step))


@pytest.mark.parametrize("variant", gpu_variants("quantize"))
def test_the_callers_stream(variant):
    source = wide(48, 80).cuda()
    x = torch.zeros_like(source)
    every_op(x, 1, variant=variant)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # on any other stream, the kernels would read zeros
        x.copy_(source)
        results = every_op(x, 1, variant=variant)
    torch.cuda.synchronize()
    assert_same_results(results, every_op(source.cpu(), 1))


@pytest.mark.gpu
def test_many_threads_and_streams():
    def work(seed):
        x = wide(48, 80, seed=seed) * 2.0**seed
        with torch.cuda.stream(torch.cuda.Stream()):
            on_gpu = x.cuda()
            results = [every_op(on_gpu, seed) for _ in range(10)]
            assert_same_results(results[-1], every_op(x, seed))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.gpu
def test_a_device_that_is_not_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = wide(48, 80)
    with torch.cuda.device(0):
        results = every_op(x.to("cuda:1"), 1)
        assert torch.cuda.current_device() == 0
    assert_same_results(results, every_op(x, 1))
