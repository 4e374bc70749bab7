"""The matmul ops inside torch: opcheck, torch.compile, CUDA graphs, streams and threads."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._ops import matmul_ops
from tests.nvfp4.products import OPS, Random, check, direct, gpu_cases, plainly, product

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
every_kernel = pytest.mark.parametrize("op, device, variant", gpu_cases(*OPS))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", OPS)
def test_opcheck(op, device):
    random = Random(device, guards=False)
    a, b = random.left(op, 5, 64), random.nvfp4(24, 64)
    bias = None if op == "grouped_gemm" else random.dense(24)
    registered = getattr(matmul_ops, op)
    with mock.patch.object(matmul_ops, op, wraps=registered) as spy:
        product(op, a, b, bias=bias, variant=None, call=direct)
    assert set(torch.library.opcheck(registered, spy.call_args.args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", OPS)
def test_torch_compile_without_a_graph_break(op, device):
    random = Random(device, guards=False)
    b, function = random.nvfp4(24, 64), getattr(nvfp4, op)

    def call(_, *args, **options):
        return function(*args, **options)

    def layer(a):
        return 2 * product(op, a, b, variant=None, call=call)

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for m in (5, 9, 130):  # the second size makes M symbolic
        a = random.left(op, m, 64)
        assert torch.equal(compiled(a), layer(a))


def overwrite(target, source):
    if isinstance(target, torch.Tensor):
        target.copy_(source)
    else:
        for part in ("data", "scales", "global_scale"):
            getattr(target, part).copy_(getattr(source, part))


@every_kernel
@pytest.mark.parametrize("m, n, k", [(12, 128, 8192), (300, 520, 256), (4, 8, 0)])
def test_a_cuda_graph_replays_with_new_inputs(op, device, variant, m, n, k):
    random = Random(device)
    a, b = random.left(op, m, k), random.nvfp4(n, k)
    bias = None if op == "grouped_gemm" else random.dense(n)
    product(op, a, b, bias=bias, variant=variant)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = product(op, a, b, bias=bias, variant=variant, call=plainly)
    for global_scale in (0.5, 0.01):
        overwrite(a, random.left(op, m, k))
        overwrite(b, random.nvfp4(n, k, global_scale=global_scale))
        graph.replay()
        check(out, a, b, bias)


@pytest.mark.parametrize("op, device, variant", gpu_cases("grouped_linear"))
def test_a_cuda_graph_replays_with_new_group_sizes(op, device, variant):
    random = Random(device)
    x, w = random.dense(50, 128), [random.nvfp4(40, 128) for _ in range(2)]
    sizes = torch.tensor([50, 0], device=device)
    nvfp4.grouped_linear(x, w, sizes, variant=variant)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = nvfp4.grouped_linear(x, w, sizes, variant=variant)
    for first in (0, 17, 49):
        sizes.copy_(torch.tensor([first, 50 - first]))
        graph.replay()
        check(out[:first], x[:first], w[0])
        check(out[first:], x[first:], w[1])


@every_kernel
def test_work_waits_its_turn_on_the_callers_stream(op, device, variant):
    random = Random(device)
    a, b, late = random.left(op, 12, 8192), random.nvfp4(128, 8192), random.nvfp4(128, 8192)
    product(op, a, b, variant=variant)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # a kernel on any other stream would see the old weight
        overwrite(b, late)
        out = product(op, a, b, variant=variant, call=plainly)
    torch.cuda.synchronize()
    check(out, a, late)


@every_kernel
def test_tensors_on_a_device_that_is_not_current(op, device, variant):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    random = Random("cuda:0")
    a, b = random.left(op, 12, 256), random.nvfp4(128, 256)
    with torch.cuda.device(1):
        out = product(op, a, b, variant=variant)
        assert torch.cuda.current_device() == 1
    check(out, a, b)


@every_kernel
def test_many_threads_and_streams(op, device, variant):
    random = Random(device)
    problems = [(random.left(op, m, 4096), random.nvfp4(128, 4096)) for m in (1, 12, 40, 300) * 2]
    expected = [product(op, a, b, variant=variant) for a, b in problems]
    torch.cuda.synchronize()

    def work(operands):
        with torch.cuda.stream(torch.cuda.Stream()):
            return [product(op, *operands, variant=variant, call=direct) for _ in range(25)]

    with ThreadPoolExecutor(len(problems)) as pool:
        results = list(pool.map(work, problems))
    torch.cuda.synchronize()
    for outs, alone, operands in zip(results, expected, problems, strict=True):
        check(alone, *operands)
        assert (torch.stack(outs) == alone).all()
