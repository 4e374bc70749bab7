"""What the sm100 variants accept, and that each launch is within the hardware's limits."""

import itertools
import math

import pytest

from tests.csrc.sm100.host import TILES, imagined

# The same on 10.0, 10.3, 10.7 and 11.0. A cluster of 8 is the most that every GPU must support.
SHARED_MEMORY, CLUSTER, THREADS, PARAMETER_BYTES = 227 * 1024, 8, 1024, 4096
GRID = (2**31 - 1, 65535, 65535)

# Thor has 20 or fewer; MIG and green contexts can give any count.
MULTIPROCESSORS = (1, 14, 20, 148, 160, 224)

MOST_ROWS = 8_388_352
SHAPES = [
    (1, 8, 32),
    (129, 136, 96),
    (300, 4096, 2560),
    (8192, 8192, 8192),
    (851_456, 4096, 2688),
    (MOST_ROWS, 8, 4096),
    (1, MOST_ROWS, 4096),
    (128, 128, 2**28 - 64),
]


@pytest.mark.parametrize("tile", TILES)
def test_shape_predicate_is_can_implement(host, tile):
    sizes = (1, 2, 127, 300), (*range(1, 34), 130, 4096), (*range(16, 145, 16), 464, 1040, 2560)
    answers = set()
    for shape in itertools.product(*sizes):
        call = host.shapes(tile, shape)
        assert (call.rejects() is None) == call.can_implement(), shape
        answers.add(call.rejects())
    assert answers == {None, "K is not a multiple of 32", "N is not a multiple of 8"}


@pytest.mark.parametrize(
    ("last", "taken"),
    [((4, 8, 48), False), ((4, 12, 32), False), ((0, 12, 48), True), ((4, 12, 0), True)],
)
def test_only_a_group_with_a_product_can_be_refused(host, last, taken):
    call = host.shapes("grouped", (4, 8, 32), last)
    assert (call.rejects() is None) == call.can_implement() == taken


@pytest.mark.parametrize("tile", ["small", "grouped"])
def test_what_cutlass_does_not_check_is_refused(host, tile):
    good, linear = [imagined(8, 32)], [imagined(8, 32, layout="linear")]
    assert host.call(tile, linear, linear, [0]).rejects() is None
    assert "aligned" in host.call(tile, good, good, [8]).rejects()
    assert "split" in host.call(tile, good, good, [0], splits=2).rejects()
    assert host.call(tile, good, good, [0], splits=1).rejects() is None
    assert f"{MOST_ROWS:,}" in host.shapes(tile, (MOST_ROWS + 1, 8, 32)).rejects()
    assert f"{MOST_ROWS:,}" in host.shapes(tile, (1, MOST_ROWS + 8, 32)).rejects()
    assert "2 GiB" in host.shapes(tile, (1, 8, 2**28)).rejects()
    long = [imagined(8, 2**28, layout="linear")]  # its swizzled copy has 128 rows
    assert "2 GiB" in host.call(tile, long, long, [0]).rejects()


@pytest.mark.parametrize(
    ("m", "n", "sms", "large"),
    [
        (128, 28672, 148, False),
        (256, 4096, 148, False),
        (256, 4096, 20, True),
        (4096, 4096, 148, True),
    ],
)
def test_tile_choice(host, m, n, sms, large):
    assert host.shapes("small", (m, n, 4096), sms=sms).takes_large_tile() == large


def check_limits(launch):
    assert launch["shared_memory"] <= SHARED_MEMORY and launch["stages"] >= 3
    assert launch["threads"] <= THREADS and launch["parameter_bytes"] <= PARAMETER_BYTES
    assert math.prod(launch["cluster"]) <= CLUSTER
    for blocks, cluster, limit in zip(launch["grid"], launch["cluster"], GRID, strict=True):
        assert 0 < blocks <= limit and blocks % cluster == 0
    for tensor in launch["tensor_maps"]:  # as cuda.h states them for cuTensorMapEncodeTiled
        assert tensor["address"] % 16 == 0 and 1 <= len(tensor["extents"]) <= 5
        assert all(0 < extent <= 2**32 for extent in tensor["extents"])
        assert all(stride % 16 == 0 and stride < 2**40 for stride in tensor["strides"])
        assert all(0 < extent <= 256 for extent in tensor["box"])
        assert tensor["bits"] > 0 and tensor["box"][0] * tensor["bits"] % 128 == 0


def nominal_bytes(tensor):
    return math.prod(tensor["extents"]) * tensor["bits"] // 8


def is_contiguous(tensor):
    size = tensor["extents"][0] * tensor["bits"] // 8
    for stride, extent in sorted(zip(tensor["strides"], tensor["extents"][1:], strict=True)):
        if extent > 1 and stride != size:
            return False
        size *= extent
    return True


@pytest.mark.parametrize("tile", ["small", "large"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_dense_launch(host, tile, shape):
    m, n, k = shape
    call = host.shapes(tile, shape)
    assert call.rejects() is None
    launch = call.launch()
    check_limits(launch)
    assert launch["workspace_bytes"] == 0
    (rows, cols), pair = launch["tile"], launch["cluster"][0]
    assert math.prod(launch["grid"]) == math.ceil(m / rows / pair) * pair * math.ceil(n / cols)

    # Every tensor map spans exactly its buffer.
    a, b = call.request.a[0], call.request.b[0]
    buffers = {a.data: m * k // 2, b.data: n * k // 2, call.request.out[0]: m * n * 2}
    for operand in a, b:
        buffers[operand.scales] = math.ceil(operand.rows / 128) * math.ceil(k / 64) * 512
    assert {tensor["address"] for tensor in launch["tensor_maps"]} == set(buffers)
    for tensor in launch["tensor_maps"]:
        assert is_contiguous(tensor) and nominal_bytes(tensor) == buffers[tensor["address"]]


@pytest.mark.parametrize("sms", MULTIPROCESSORS)
@pytest.mark.parametrize("shapes", [SHAPES[:1], SHAPES, SHAPES[1:2] * 1000], ids=len)
def test_grouped_launch(host, shapes, sms):
    call = host.shapes("grouped", *shapes, sms=sms)
    launch = call.launch()
    check_limits(launch)

    # Each block rewrites its own five tensor maps in the workspace, past our arrays.
    start, size = launch["workspace"] - call.workspace.data_ptr(), launch["workspace_bytes"]
    assert launch["workspace"] % 128 == 0 and start + size == len(call.workspace)
    assert math.prod(launch["grid"]) * 5 * 128 <= size
    assert (call.workspace[start:] == 0x7F).all() and (call.guard == 0x7F).all()


@pytest.mark.parametrize(
    ("tile", "shape", "driver", "mended"),  # mended: a, b, their scales, and the output
    [
        ("small", (1, 8, 32), 13010, [1, 1, 1, 1, 1]),
        ("small", (1, 8, 32), 13020, [0, 0, 0, 0, 0]),
        ("small", (63, 4096, 4096), 12080, [1, 0, 1, 0, 0]),
        ("large", (64, 8, 4096), 13000, [0, 1, 1, 1, 1]),
        ("grouped", (8192, 8192, 8192), 13000, [1, 1, 1, 1, 1]),  # a later group may be small
    ],
)
def test_old_drivers_maps_of_small_tensors_are_mended(host, tile, shape, driver, mended):
    launch = host.shapes(tile, shape).launch(driver)
    assert launch["cleared_bits"] == [bit << 21 for bit in mended]


@pytest.mark.parametrize("tile", TILES)
def test_a_refused_tensor_map_is_noticed(host, tile):
    call = host.shapes(tile, (1, 8, 32))
    assert call.launch(driver=0)["refused"] and not call.launch()["refused"]


def test_groups_without_a_product_need_no_workspace(host):
    assert len(host.shapes("grouped", (0, 8, 32), (8, 8, 0)).workspace) == 0
