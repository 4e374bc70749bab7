"""compute-sanitizer on every tile of every matmul variant, with each buffer its own allocation."""

import ctypes
import re
import sys
from pathlib import Path

import pytest
import torch

from tests.nvfp4.duties import for_each
from tests.nvfp4.products import (
    FEW_ROW_CASES,
    LAYOUTS,
    OPS,
    Random,
    direct,
    gpu_cases,
    plainly,
    product,
)
from tests.nvfp4.sanitizer import clean_output

SHAPES = [(m, 136, k) for m in (1, 9, 20, 40, 70) for k in (48, 2624)]
SHAPES += [(1700, 2056, 464), (1786, 6136, 288), (1000, 2040, 832), (60, 8200, 1056)]
SHAPES += [(250, 6136, 288)]


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_is_clean(tool, op):
    assert f"ran {op}:" in clean_output(tool, "test_matmul_sanitizer", op)


def problems(op):
    random = Random("cpu", guards=False)
    for index, (m, n, k) in enumerate(SHAPES):
        layout = LAYOUTS[index // 2 % 2]
        yield random.left(op, m, k, layout=layout).to("cuda"), random.nvfp4(n, k, layout).to("cuda")


def tiles_named_in(path, op, variant):
    """The tiles in the mangled names of a variant's kernels."""
    pattern = rf"nvfp4_{op}_{variant}_\w+?5tiled4TileI((?:Li\d+E)+)"
    return set(re.findall(pattern.encode(), Path(path).read_bytes()))


@pytest.mark.parametrize("op, device, variant", gpu_cases(*OPS))
def test_the_shapes_reach_every_tile(op, device, variant, library, tmp_path):
    if variant not in (None, "portable", "sm12x", "sm12x_emulated"):
        pytest.skip("this variant has other tiles than those of common/tiled")
    operands, graph = list(problems(op)), torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        for a, b in operands:
            product(op, a, b, variant=variant, call=direct)
    launches, verbose = tmp_path / "graph.dot", 1
    handle = ctypes.c_void_p(graph.raw_cuda_graph())
    assert ctypes.CDLL("libcuda.so.1").cuGraphDebugDotPrint(handle, bytes(launches), verbose) == 0
    built = tiles_named_in(library, op, variant)
    assert built and tiles_named_in(launches, op, variant) == built


def exercise(op, variant):
    def run_shape(shape, operands):
        a, b = operands
        product(op, a, b, variant=variant, call=plainly)
        if op == "grouped_linear":
            for sizes in ([0, 0, 0], [-3, 1, 2**31 - 1]):
                direct(op, a, [b] * 3, torch.tensor(sizes).int().cuda(), variant=variant)
        elif op != "grouped_gemm" and shape[0] < 100:
            for splits in (1, 3):  # one long slice wraps around the ring of stages
                product(op, a, b, variant=variant, call=plainly, splits=splits)

    for_each(run_shape, zip(SHAPES, problems(op), strict=True))
    if (op, variant) == ("linear", "sm90"):
        random = Random("cuda", guards=False)
        for m, n, k, splits in FEW_ROW_CASES:
            x, w, bias = random.dense(m, k), random.nvfp4(n, k), random.dense(n)
            product(op, x, w, bias=bias, variant=variant, call=plainly, splits=splits or None)
    torch.cuda.synchronize()
    print(f"ran {op}:{variant}", flush=True)


if __name__ == "__main__":
    for case in gpu_cases(*sys.argv[1:]):
        op, _, variant = case.values
        if variant is not None:
            exercise(op, variant)
