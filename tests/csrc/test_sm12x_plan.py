"""The sm12x choice of kernel and slices of K, run on the host."""

import ctypes
import itertools
import math
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from archflags_nvfp4._selftest.cases import CASES
from tests.tools import ROOT, need_tool, run

MAX_EXTENT = 2**31 - 1024
# RTX 5050, 5060 Ti, DGX Spark and 5070, 5070 Ti, 5080, 5090, PRO 6000.
MULTIPROCESSORS = (20, 36, 48, 70, 84, 170, 188)
LAYERS = [(4096, 4096), (6144, 4096), (14336, 4096), (4096, 14336)]
DEPTHS = {(16, 32): 256, (64, 128): 128, (128, 128): 128, (128, 256): 128}
KERNELS = {(*tile, False) for tile in DEPTHS} | {(128, 128, True)}

every_gpu = pytest.mark.parametrize("sms", MULTIPROCESSORS)


class Plan(NamedTuple):
    rows: int
    columns: int
    tma: bool
    slices: int

    def blocks(self, m, n):
        return -(-m // self.rows) * -(-n // self.columns) * self.slices

    def use(self, m, n, sms):
        """The share of all waves' tensor-core time that goes to real outputs."""
        waves = math.ceil(self.blocks(m, n) / sms)
        return m * n * self.slices / (waves * sms * self.rows * self.columns)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    library = tmp_path_factory.mktemp("plan") / "plan.so"
    run(
        *(need_tool("c++"), "-std=c++17", "-shared", "-fPIC", "-o", library),
        *(f"-I{ROOT / 'csrc'}", f"-I{ROOT / 'csrc/include'}"),
        Path(__file__).with_name("sm12x_plan.cpp"),
    )
    function = ctypes.CDLL(str(library)).plan

    def choose(m, n, k, sms, tma=True, splits=0):
        out = (ctypes.c_int * 4)()
        function((ctypes.c_int64 * 3)(m, n, k), tma, splits, sms, out)
        return Plan(*out)

    return choose


extents = st.integers(1, 300) | st.integers(1, 20_000) | st.integers(1, 2**20)


@settings(max_examples=400)
@given(
    m=extents,
    n=extents,
    k=extents.map(lambda blocks: 16 * blocks),
    sms=st.integers(1, 200),
    tma=st.booleans(),
    splits=st.just(0) | st.integers(1, 200),
)
@example(m=MAX_EXTENT, n=512, k=MAX_EXTENT, sms=1, tma=True, splits=2**31 - 1)
@example(m=1, n=1, k=MAX_EXTENT, sms=188, tma=False, splits=0)
def test_every_plan_can_be_launched(plan, m, n, k, sms, tma, splits):
    chosen = plan(m, n, k, sms, tma, splits)
    assert chosen.rows <= (16 if m <= 16 else 64 if m <= 64 else 128)
    assert tma or not chosen.tma
    most = min(-(-k // DEPTHS[chosen[:2]]), 65535)
    if splits:
        assert chosen.slices == min(splits, most)
    else:
        assert 1 <= chosen.slices <= most
        assert chosen.slices == 1 or 4 * m * n * chosen.slices <= sms * 256 * 1024


@every_gpu
@pytest.mark.parametrize("m", [1, 16, 32, 64])
@pytest.mark.parametrize("n, k", [*LAYERS, (512, 16384)])
def test_decoding_reads_with_a_quarter_of_the_gpu_or_more(plan, m, n, k, sms):
    assert 4 * plan(m, n, k, sms).blocks(m, n) >= sms


@every_gpu
@pytest.mark.parametrize("n, k", LAYERS)
def test_a_long_prompt_takes_the_tma_kernel_and_no_slices(plan, n, k, sms):
    assert plan(4096, n, k, sms) == Plan(128, 128, True, 1)


@every_gpu
@pytest.mark.parametrize("tma", [False, True])
def test_no_prompt_leaves_half_of_its_waves_idle(plan, sms, tma):
    for m, (n, k) in itertools.product(range(256, 4097, 128), LAYERS):
        assert plan(m, n, k, sms, tma).use(m, n, sms) > 0.5, (m, n, k)


@every_gpu
def test_the_wide_tile_is_taken_for_a_whole_wave_and_not_for_one_tile_more(plan, sms):
    assert plan(128 * sms, 256, 1024, sms, tma=False) == Plan(128, 256, False, 1)
    assert plan(128 * (sms + 1), 256, 1024, sms, tma=False).columns == 128


def test_k_is_split_for_a_5090_where_a_spark_is_full_without(plan):
    assert plan(384, 2048, 16384, sms=48) == Plan(128, 128, True, 1)
    assert plan(384, 2048, 16384, sms=170).slices > 1


@every_gpu
def test_every_kernel_is_chosen_for_some_layer(plan, sms):
    problems = itertools.product((1, 64, 256, 512, 1024, 4096), LAYERS, (False, True))
    chosen = {plan(m, n, k, sms, tma)[:3] for m, (n, k), tma in problems}
    assert chosen == KERNELS


@pytest.mark.parametrize("sms", [48, 170])
def test_the_selftest_reaches_every_kernel(plan, sms):
    def choose(mnk, layout="swizzled", splits=0, **_):
        _, n, k = mnk
        return plan(*mnk, sms, layout == "swizzled" and k % 64 == 0 and n % 2 == 0, splits)

    plans = [choose(**case.keywords) for case in CASES["gemm"]]
    assert {each[:3] for each in plans} == KERNELS
    assert {each.slices > 1 for each in plans if each.tma} == {False, True}
