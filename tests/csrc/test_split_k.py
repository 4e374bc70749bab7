"""The partition of K that every split-K kernel uses, run on the host."""

import ctypes
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.tools import ROOT, need_tool, run

TILES = (16, 32, 48, 64, 128, 256, 512)
MAX_K = 2**31 - 1024
MAX_SLICES = 65535  # the most blocks along a grid's y


def compile_partition(folder, tiles, **options):
    return run(
        *(need_tool("c++"), "-std=c++17", "-shared", "-fPIC", "-o", folder / "partition.so"),
        *(f"-I{ROOT / 'csrc'}", f"-I{ROOT / 'csrc/include'}"),
        f"-DTILES={','.join(map(str, tiles))}",
        Path(__file__).with_name("partition.cpp"),
        **options,
    )


@pytest.fixture(scope="module")
def partition(tmp_path_factory):
    folder = tmp_path_factory.mktemp("partition")
    compile_partition(folder, TILES)
    function = ctypes.CDLL(str(folder / "partition.so")).partition
    starts, ends = (ctypes.c_int64 * MAX_SLICES)(), (ctypes.c_int64 * MAX_SLICES)()

    def slices(tile, k, wanted):
        count = function(tile, ctypes.c_int64(k), ctypes.c_int64(wanted), starts, ends)
        return list(zip(starts[:count], ends[:count], strict=True))

    return slices


@settings(max_examples=500)
@given(
    tile=st.sampled_from(TILES),
    blocks=st.integers(1, 400) | st.integers(1, MAX_K // 16),
    wanted=st.integers(-1, 200),
)
@example(tile=16, blocks=MAX_K // 16, wanted=2**62)
@example(tile=512, blocks=MAX_K // 16, wanted=MAX_SLICES + 1)
def test_slices_are_whole_tiles_that_cover_k_once(partition, tile, blocks, wanted):
    k = 16 * blocks
    slices = partition(tile, k, wanted)
    starts, ends = zip(*slices, strict=True)
    assert starts == (0, *ends[:-1])
    assert k <= ends[-1] < k + tile
    lengths = {end - start for start, end in slices}
    assert all(length > 0 and length % tile == 0 for length in lengths)
    assert max(lengths) - min(lengths) <= tile
    assert len(slices) == max(min(wanted, ends[-1] // tile, MAX_SLICES), 1)


@pytest.mark.parametrize(
    "tile, k, wanted, slices",
    [
        (32, 64, 4, [(0, 32), (32, 64)]),  # four slices of 16 would each read a neighbour's scales
        (256, 2560, 3, [(0, 1024), (1024, 1792), (1792, 2560)]),
        (128, 464, 2, [(0, 256), (256, 512)]),
        (64, 0, 5, [(0, 0)]),
    ],
)
def test_known_partitions(partition, tile, k, wanted, slices):
    assert partition(tile, k, wanted) == slices


def test_a_tile_that_cuts_a_block_does_not_compile(tmp_path):
    result = compile_partition(tmp_path, [24], check=False)
    assert result.returncode != 0 and "a tile must hold whole blocks" in result.stdout
