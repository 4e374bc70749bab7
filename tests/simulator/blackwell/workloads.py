"""Small calls that wrap every pipeline of every kernel, for tests that edit the kernels' PTX."""

import functools
import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4 import products, quantize_cases
from tests.simulator.runtime import kernel_names

SCHEDULES = 3


def _gemm(variant, m, n, k, splits=1):
    random = products.Random("cuda")
    a, b, bias = random.nvfp4(m, k), random.nvfp4(n, k), random.dense(n)
    call = functools.partial(nvfp4.gemm, a, b, bias, variant=variant, splits=splits)
    products.check(call(), a, b, bias)
    return lambda: [call()]


def _grouped_gemm(variant, shapes, repeats):
    random = products.Random("cuda")
    a = [random.nvfp4(m, k) for m, _, k in shapes] * repeats
    b = [random.nvfp4(n, k) for _, n, k in shapes] * repeats
    call = functools.partial(nvfp4.grouped_gemm, a, b, variant=variant)
    for out, left, right in zip(call(), a, b, strict=True):
        products.check(out, left, right)
    return call


def _quantize(variant, dtype, options):
    x = quantize_cases.wide(144, 144, dtype)
    call = functools.partial(nvfp4.quantize, x.cuda(), variant=variant, **options)
    quantize_cases.assert_same(call(), nvfp4.quantize(x, **options))
    return lambda: [(q := call()).data, q.scales]


# For a GPU of 4 multiprocessors: a function above, and its arguments after the variant.
WORKLOADS = {
    "gemm:sm100": [
        (_gemm, 8, 1024, 256),
        (_gemm, 8, 512, 1792),
        (_gemm, 136, 1536, 256),
        (_gemm, 136, 768, 1792),
    ],
    "grouped_gemm:sm100": [
        (_grouped_gemm, [(8, 1280, 256), (8, 8, 32)], 4),
        (_grouped_gemm, [(8, 384, 1792)], 4),
    ],
    "gemm:sm12x": [
        (_gemm, 16, 64, 2048),
        (_gemm, 16, 64, 512, 2),
        (_gemm, 16, 63, 512, 2),
        (_gemm, 64, 128, 768),
        (_gemm, 250, 504, 448),
        (_gemm, 249, 251, 848),
        (_gemm, 249, 507, 848),
    ],
    "grouped_gemm:sm12x": [
        (_grouped_gemm, [(16, 32, 2048)], 2),
        (_grouped_gemm, [(64, 128, 768)], 2),
        (_grouped_gemm, [(249, 251, 848)], 1),
        (_grouped_gemm, [(249, 507, 848)], 1),
    ],
    "quantize:fp4_cvt": [
        *((_quantize, dtype, {}) for dtype in quantize_cases.DTYPES),
        (_quantize, torch.bfloat16, {"columnwise": True}),
        (_quantize, torch.float16, {"block": (16, 16)}),
        (_quantize, torch.float16, {"block": (16, 16), "columnwise": True}),
    ],
}


def rows(*names):
    """Runs a test for these rows. The plugin leaves out those of another GPU."""
    return pytest.mark.parametrize("op, variant", [name.split(":") for name in names])


class Run(NamedTuple):
    call: Callable
    results: list
    lines: set  # of the PTX, that it executes


class Subject:
    """One row's PTX, and the right results of the workloads that run it."""

    def __init__(self, session, op, variant):
        self.simulator = session.simulator
        if self.simulator.settings.multiprocessors != 4:
            pytest.skip("the workloads are sized for 4 multiprocessors")
        [module] = [m for m in session.modules if (m.op, m.variant) == (op, variant)]
        self.ptx = module.path.read_text()
        self.runs = [self._run(variant, *workload) for workload in WORKLOADS[f"{op}:{variant}"]]

    def _run(self, variant, prepare, *arguments):
        with self.simulator.loaded(self.ptx):  # a copy that nothing has executed yet
            call = prepare(variant, *arguments)
            coverage = map(self.simulator.coverage, kernel_names(self.ptx))
            return Run(call, call(), {line for lines in coverage for line, ran in lines if ran})

    def reaching(self, *lines):
        return [run for run in self.runs if run.lines.intersection(lines)]

    def failure(self, ptx, runs):
        """What goes wrong in these runs of this PTX, or None. PTX that is refused is an error."""
        with self.simulator.loaded(ptx):
            for seed, run in itertools.product(range(SCHEDULES), runs):
                self.simulator.settings.seed = seed
                try:
                    if not all(map(torch.equal, run.call(), run.results)):
                        return "a wrong result"
                except RuntimeError as error:
                    if not re.search(r"simulator: (line \d+ in warp|race|deadlock)", str(error)):
                        raise
                    return str(error)
        return None
