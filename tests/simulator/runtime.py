"""Builds the simulator, and drives it through ctypes. It needs neither torch nor the library."""

import contextlib
import ctypes
import enum
import fcntl
import functools
import re
from ctypes import c_bool, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import archflags
from archflags._rules.target import shared_memory_limit
from tests.tools import ROOT, need_tool, run

HERE = Path(__file__).parent
BUILD = ROOT / "build/simulator"


class Fault(RuntimeError):
    """The simulator refused a kernel, or stopped it."""


class Waiver(enum.IntFlag):
    """As in src/settings.h."""

    TCGEN05_FENCES = enum.auto()
    COPY_AFTER_MMA = enum.auto()
    LOAD_BEFORE_DEALLOC = enum.auto()
    STORE_FROM_EVERY_LANE = enum.auto()
    STORE_AT_EXIT = enum.auto()
    INIT_FENCE = enum.auto()
    REMOTE_ARRIVAL_SCOPE = enum.auto()


class Settings(ctypes.Structure):
    _fields_ = (
        ("capability", c_int32),
        ("multiprocessors", c_int32),
        ("shared_memory", c_int32),
        ("waivers", c_uint32),
        ("seed", c_uint64),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("cluster", c_uint32 * 3),
        ("dynamic_shared", c_uint32),
        ("dependent", c_bool),
    )


def cuda_include():
    """The folder of cuda.h, from nvcc's own account of its flags."""
    plan = run(need_tool("nvcc"), "--dryrun", "-E", "-x", "cu", "/dev/null").stdout
    return Path(re.search(r'INCLUDES="-I([^"]+)"', plan)[1]).resolve()


def build():
    """The path of libsimulator.so, brought up to date."""
    BUILD.mkdir(parents=True, exist_ok=True)
    cmake = need_tool("cmake")
    with open(BUILD / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # other workers of pytest may want it too
        if not (BUILD / "build.ninja").exists():
            include = f"-DCUDA_INCLUDE_DIR={cuda_include()}"
            run(cmake, "-G", "Ninja", "-S", HERE, "-B", BUILD, include)
        run(cmake, "--build", BUILD)
    return BUILD / "libsimulator.so"


def kernel_names(ptx):
    return re.findall(r"\.entry\s+([\w$]+)", ptx)


def _three(size):
    return (*((size,) if isinstance(size, int) else size), 1, 1)[:3]


def _array(kind, values):
    return (kind * len(values))(*values)


class Simulator:
    """The process has one; `simulator()` gives it."""

    def __init__(self):
        self.path = build()
        self._c = ctypes.CDLL(str(self.path))
        self._c.simulator_settings.restype = ctypes.POINTER(Settings)
        self._c.cudaGetErrorString.restype = c_char_p
        self.settings = self._c.simulator_settings().contents
        self._memory = []
        self.reset()

    def reset(self, gpu="10.0", multiprocessors=4, seed=0, waivers=0):
        """Choose the GPU and the schedule, and forget all device memory."""
        self.settings.capability = int(gpu.replace(".", ""))
        self.settings.multiprocessors = multiprocessors
        self.settings.shared_memory = shared_memory_limit(archflags.parse(f"{gpu}a"))
        self.settings.waivers, self.settings.seed = waivers, seed
        self._c.simulator_forget()
        self._c.cudaGetLastError()
        self._memory.clear()

    def _check(self, status):
        if status:
            self._c.cudaGetLastError()
            raise Fault(self._c.cudaGetErrorString(status).decode())

    def load(self, ptx):
        """Its kernels hide any of the same name. A kernel is decoded when it is first used."""
        self._c.simulator_load(ptx.encode())

    @contextlib.contextmanager
    def loaded(self, ptx):
        self.load(ptx)
        try:
            yield
        finally:
            self._c.simulator_unload(ptx.encode())

    def declare(self, owner, address, size):
        """Let kernels use these bytes of host memory. `owner` is kept alive until `reset`."""
        self._memory.append(owner)
        self._c.simulator_declare(c_uint64(address), c_uint64(size))
        return c_void_p(address)

    def pointer(self, array):
        """The address of a contiguous numpy array, which becomes device memory."""
        assert array.flags.c_contiguous
        return self.declare(array, array.ctypes.data, array.nbytes)

    def tensor_map(self, kind, address, extents, strides, box, swizzle=0):
        """cuTensorMapEncodeTiled, with its numbers for the data type and the swizzle."""
        encoded = (ctypes.c_uint8 * 128)()
        sizes = _array(c_uint64, extents), _array(c_uint64, strides), _array(c_uint32, box)
        steps = _array(c_uint32, [1] * len(box))
        result = self._c.cuTensorMapEncodeTiled(
            encoded, kind, len(extents), address, *sizes, steps, 0, swizzle, 0, 0
        )
        if result:
            raise Fault(f"cuTensorMapEncodeTiled gave error {result}")
        return encoded

    def launch(self, name, grid, block, *arguments, cluster=1, shared=0, dependent=False):
        """Run a loaded kernel to its end. Each argument is a ctypes value."""
        launch = _Launch(_three(grid), _three(block), _three(cluster), shared, dependent)
        addresses = _array(c_void_p, [ctypes.addressof(argument) for argument in arguments])
        count = c_size_t(len(arguments))
        self._check(self._c.simulator_launch(name.encode(), ctypes.byref(launch), addresses, count))

    def coverage(self, name):
        """(line, whether any thread has executed it) for each instruction of a loaded kernel."""
        lines = []
        report = ctypes.CFUNCTYPE(None, ctypes.c_int, c_bool)(lambda *line: lines.append(line))
        self._check(self._c.simulator_coverage(name.encode(), report))
        return lines


simulator = functools.cache(Simulator)
