"""The probes by name. Each takes a machine, Hopper or the simulator, and returns what it saw."""

import functools
import itertools
import random
import struct
import tempfile
from pathlib import Path

import numpy as np

from tests.simulator.truth import scalars
from tests.tools import need_tool, run

WINDOW, SHARED = 4096, 5120
SWIZZLES = {16: 0, 32: 1, 64: 2, 128: 3}  # by the bytes of a box's row
PROBES = {f"scalar {form}": functools.partial(scalars.probe, form) for form in scalars.FORMS}


@functools.cache
def ptx():
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(__file__).with_suffix(".cu"), Path(folder, "probes.ptx")
        run(need_tool("nvcc"), "-ptx", "-arch=sm_90a", source, "-o", out)
        return out.read_text()


def launch(machine, kernel, *arguments, grid=(1, 1, 1), cluster=None):
    """An int is 32 bits, a tuple is an int4, and bytes go as they are."""
    packers = {int: lambda n: struct.pack("I", n), tuple: lambda t: struct.pack("4i", *t)}
    packed = [packers.get(type(each), bytes)(each) for each in arguments]
    machine.launch(ptx(), kernel, packed, grid, 32, cluster or grid, SHARED)


def noise(count, seed=0):
    return np.frombuffer(random.Random(seed).randbytes(count), np.uint8)


def tensor(machine, item, extents, box, swizzle=0):
    """Noise with padded rows, and a map of it. `item` is the bytes of one element."""
    strides = [(extents[0] * item + 31) // 16 * 16]
    for extent in extents[1:]:
        strides.append(strides[-1] * extent)
    buffer = machine.buffer(noise(strides.pop()))
    return buffer, machine.tensor_map(buffer, item, extents, strides, box, swizzle)


def probe(**cases):
    """Register a function once for each combination of its arguments."""

    def register(function):
        for values in itertools.product(*cases.values()):
            name = " ".join([function.__name__, *map("{}={}".format, cases, values)])
            PROBES[name] = lambda machine, values=values: function(machine, *values)

    return register


PLACES = {
    "inside": (16, 2, 1),
    "past": (128, 15, 2),
    "before": (-16, -3, -1),
    "outside": (0, 40, 0),
}


@probe(row=SWIZZLES, place=PLACES, offset=(0, 384))
def load(machine, row, place, offset):
    """At 384 the box is not aligned to the swizzle's period. 139 columns end inside 16 bytes."""
    _, map = tensor(machine, 1, (139, 21, 3), (row, 11, 2), SWIZZLES[row])
    out = machine.buffer(np.zeros(WINDOW, np.uint8))
    launch(machine, "load", map, (*PLACES[place], 0), offset, row * 22, 0, out)
    return out.read()


@probe(item=(2, 4))
def load_to_another_block(machine, item):
    _, map = tensor(machine, item, (21, 9, 2), (16, 8, 2))
    out = machine.buffer(np.zeros(2 * WINDOW, np.uint8))
    launch(machine, "load", map, (8, 3, 0, 0), 128, 256 * item, 1, out, grid=(2, 1, 1))
    return out.read()


@probe(mask=(0b0011, 0b1101, 0b1111))
def multicast(machine, mask):
    _, map = tensor(machine, 2, (40, 5, 4, 3), (32, 4, 3, 2), SWIZZLES[64])
    out = machine.buffer(np.zeros(4 * WINDOW, np.uint8))
    launch(machine, "multicast", map, (16, 2, 2, 1), 64 * 24, mask, out, grid=(4, 1, 1))
    return out.read()


@probe(row=SWIZZLES, cols=(72, 69), place=("inside", "past", "outside"), offset=(0, 384))
def store(machine, row, cols, place, offset):
    buffer, map = tensor(machine, 2, (cols, 21, 3), (row // 2, 11, 2), SWIZZLES[row])
    x, y, z = PLACES[place]
    launch(machine, "store", map, (x // 2, y, z, 0), offset)
    return buffer.read()


@probe(cols=(48, 208), rows=(5, 30))
def replace(machine, cols, rows):
    _, map = tensor(machine, 1, (128, 16, 1), (128, 16, 1), SWIZZLES[128])
    stride = cols + 16
    maps = machine.buffer(np.frombuffer(map, np.uint8)), machine.buffer(noise(128))
    matrix, out = machine.buffer(noise(rows * stride, 1)), machine.buffer(np.zeros(WINDOW, "u1"))
    launch(machine, "replace", *maps, matrix, cols, rows, struct.pack("Q", stride), 2048, out)
    return out.read()


@probe(script=("aa0aa1a", "eal0aa1", "eell0ael1", "lae0aa1", "ael0lea1"))
def phases(machine, script):
    """a arrives, e arrives and expects a box, l loads one, and a digit waits for that parity."""
    _, map = tensor(machine, 1, (64, 2, 1), (64, 2, 1))
    text, out = np.frombuffer(script.encode() + b"\0", np.uint8), np.zeros(len(script), np.uint8)
    out = machine.buffer(out)
    launch(machine, "phases", map, 128, machine.buffer(text), out)
    return out.read()


@probe(width=(2, 4), height=(1, 2))
def cluster(machine, width, height):
    out = machine.buffer(np.zeros(8 * 8, np.uint32))
    launch(machine, "cluster", out, grid=(4, 2, 1), cluster=(width, height, 1))
    return out.read()


@probe()
def collectives(machine):
    out = machine.buffer(np.zeros(32 * 12, np.uint32))
    launch(machine, "collectives", out)
    return out.read()


@probe(type=("bf16", "f16"))
def mma(machine, type):
    """Terms of either sign and of sizes far apart, so that every dropped bit shows."""
    words = noise(16 * 32 * 40).view(np.uint32).reshape(-1, 10).copy()
    keep, exponent = (0x87FF87FF, 0x38003800) if type == "bf16" else (0xBFFFBFFF, 0)
    words[:, :6] = words[:, :6] & keep | exponent
    words[:, 6:] = words[:, 6:] & 0x87FFFFFF | 0x38000000
    words[:64, 6:] = 0
    fragments = machine.buffer(words)
    launch(machine, f"mma_{type}", fragments, grid=(16, 1, 1), cluster=(1, 1, 1))
    return fragments.read()
