"""Hopper's choice of tile, slices of K and resident blocks, run on the host."""

import ctypes
import itertools
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.nvfp4.products import FEW_ROW_CASES, FEW_ROW_SHAPES
from tests.tools import ROOT, need_tool, run

STEP, PANEL, MAX_CLUSTER, MAX_EXTENT = 128, 128, 8, 2**31 - 1024
TILES = (32, 64, 128, 256)
THIN_TILES = {(8, 128), (8, 64), (8, 32), (16, 128), (16, 64)}
# Multiprocessors in each group that a cluster must fit in. The groups vary from card to card.
GPUS = {"whole": (16,) * 6 + (18,) * 2, "pcie": (16,) * 6 + (18,), "a seventh": (16,)}


class Plan(NamedTuple):
    tokens: int
    resident: int
    slices: int
    blocks: int


class ThinPlan(NamedTuple):
    tokens: int
    rows: int
    slices: int
    blocks: int


def ceil_div(a, b):
    return -(-a // b)


def clusters(gpu, resident, size):
    return sum(resident * group // size for group in GPUS[gpu])


@pytest.fixture(scope="module")
def choose(tmp_path_factory):
    library = tmp_path_factory.mktemp("plan") / "plan.so"
    run(
        *(need_tool("c++"), "-std=c++17", "-shared", "-fPIC", "-o", library, f"-DSTEP={STEP}"),
        *(f"-I{ROOT / 'csrc'}", f"-I{ROOT / 'csrc/include'}"),
        Path(__file__).with_name("hopper_plan.cpp"),
    )
    functions = ctypes.CDLL(str(library))

    def call(name, extents, splits, gpu):
        table = [clusters(gpu, r, size) for r in (1, 2) for size in range(1, MAX_CLUSTER + 1)]
        capacity, out = (ctypes.c_int * len(table))(*table), (ctypes.c_int64 * 4)()
        functions[name](*map(ctypes.c_int64, extents), splits, capacity, out)
        return out

    return call


@pytest.fixture(scope="module")
def plan(choose):
    return lambda m, n, k, splits=0, gpu="whole": Plan(
        *choose("plan", (m, ceil_div(n, PANEL), k), splits, gpu)
    )


@pytest.fixture(scope="module")
def thin_plan(choose):
    return lambda m, n, k, splits=0, gpu="whole": ThinPlan(
        *choose("thin_plan", (m, n, k), splits, gpu)
    )


extents = st.integers(1, 300) | st.integers(1, 20_000) | st.integers(1, 2**20)


@settings(max_examples=400)
@given(
    m=extents,
    n=extents,
    k=extents.map(lambda blocks: 16 * blocks),
    splits=st.just(0) | st.integers(1, 20),
    gpu=st.sampled_from(list(GPUS)),
)
@example(m=MAX_EXTENT, n=512, k=MAX_EXTENT, splits=8, gpu="a seventh")
@example(m=512, n=MAX_EXTENT, k=MAX_EXTENT, splits=65535, gpu="whole")
def test_every_plan_can_be_launched(plan, m, n, k, splits, gpu):
    tokens, resident, slices, blocks = plan(m, n, k, splits, gpu)
    assert tokens <= next((tile for tile in TILES if tile >= m), TILES[-1])
    assert resident == 1 or (resident == 2 and tokens <= 64), "two larger tiles do not fit"

    # The workspace is sized before the plan is made, and has no room for partial sums unless the
    # caller has forced more slices than a cluster holds.
    steps = ceil_div(k, STEP)
    assert slices == min(splits, steps) if splits else 1 <= slices <= min(MAX_CLUSTER, steps)

    # A cluster adds its slices over its stages, so it takes one tile. Other blocks stay and loop.
    tiles = ceil_div(m, tokens) * ceil_div(n, PANEL)
    is_cluster = 1 < slices <= MAX_CLUSTER
    assert blocks == (tiles if is_cluster else min(tiles, clusters(gpu, resident, 1)))
    assert blocks < 2**31


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("m", [1, 8, 16, 32, 64])
@pytest.mark.parametrize("n, k", [(4096, 4096), (4096, 14336), (14336, 4096), (6144, 4096)])
def test_decoding_reads_the_weight_once_with_most_of_the_gpu(plan, thin_plan, m, n, k, gpu):
    chosen = (thin_plan if m <= 16 else plan)(m, n, k, gpu=gpu)
    assert chosen.tokens >= m
    assert chosen.blocks * chosen.slices >= 0.7 * sum(GPUS[gpu])


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("n, k", [(4096, 4096), (4096, 14336), (14336, 4096)])
def test_a_long_prompt_takes_the_largest_tile_and_no_slices(plan, n, k, gpu):
    assert plan(8192, n, k, gpu=gpu) == Plan(256, 1, 1, sum(GPUS[gpu]))


def test_a_tile_is_not_taken_if_it_would_leave_most_of_the_gpu_idle(plan):
    assert plan(256, 1024, 128).tokens <= 32  # K is one step, so slices cannot fill it


def test_every_tile_and_residency_is_chosen_for_some_layer(plan):
    rows, sizes = (32, 64, 128, 512, 4096), (384, 1024, 2560, 4096, 6144, 14336, 28672)
    plans = [plan(*shape) for shape in itertools.product(rows, sizes, sizes)]
    pairs = {(tile, 1) for tile in TILES} | {(tile, 2) for tile in TILES if tile <= 64}
    assert {each[:2] for each in plans} == pairs


@settings(max_examples=400)
@given(
    m=st.integers(1, 16),
    n=extents,
    k=extents.map(lambda blocks: 16 * blocks),
    splits=st.integers(0, MAX_CLUSTER),
    gpu=st.sampled_from(list(GPUS)),
)
@example(m=1, n=MAX_EXTENT, k=MAX_EXTENT, splits=8, gpu="a seventh")
@example(m=16, n=1, k=3 * STEP, splits=65535, gpu="whole")
def test_every_thin_plan_can_be_launched(thin_plan, m, n, k, splits, gpu):
    tokens, rows, slices, blocks = thin_plan(m, n, k, splits, gpu)
    assert (tokens, rows) in THIN_TILES and tokens - 8 < m <= tokens
    steps, tiles = ceil_div(k, STEP), ceil_div(n, rows)
    assert slices == min(splits, steps) if splits else 1 <= slices <= min(MAX_CLUSTER, steps)

    # A cluster's inbox holds one tile. Other blocks loop, as few times as the GPU allows.
    at_once = clusters(gpu, 1, 1)
    if slices > 1:
        assert blocks == tiles
    else:
        assert blocks <= min(tiles, at_once) and ceil_div(tiles, blocks) == ceil_div(tiles, at_once)


@pytest.mark.parametrize(
    "cases", [FEW_ROW_CASES, [(m, n, k) for m in (1, 16) for n, k in FEW_ROW_SHAPES]]
)
def test_the_gpu_tests_reach_every_thin_tile_in_a_cluster_and_in_a_loop(thin_plan, cases):
    plans = [(thin_plan(*case), case[1]) for case in cases]
    assert {each[:2] for each, _ in plans if each.slices > 1} == THIN_TILES
    assert {each[:2] for each, n in plans if each.blocks * each.rows < n} == THIN_TILES
