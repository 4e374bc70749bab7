"""Hopper and the simulator behind one interface, so that a probe is written once for both."""

import ctypes
import struct
from ctypes import byref, c_uint32, c_uint64, c_void_p

import numpy as np
import torch

UINT_TYPES = {1: 0, 2: 1, 4: 2}  # CUtensorMapDataType, by size
CLUSTER_DIMENSION = 4  # CUlaunchAttributeID
# Some drivers let TMA touch 128 KiB from a tensor's start, whatever its size.
SLACK = 128 * 1024


class Buffer:
    """A copy of a numpy array on a device. As an argument of a kernel, it is its address."""

    def __init__(self, array, device):
        self.like = array
        room = torch.zeros(array.nbytes + SLACK, dtype=torch.uint8, device=device)
        self.bytes = room[-room.data_ptr() % 256 :]
        self.bytes[: array.nbytes] = torch.tensor(array.reshape(-1).view(np.uint8))
        self.address = self.bytes.data_ptr()

    def __bytes__(self):
        return struct.pack("Q", self.address)

    def read(self):
        data = self.bytes[: self.like.nbytes].cpu().numpy()
        return data.view(self.like.dtype).reshape(self.like.shape)


class Simulated:
    def __init__(self, simulator):
        self.simulator = simulator

    def buffer(self, array):
        buffer = Buffer(array, "cpu")
        self.simulator.declare(buffer, buffer.address, array.nbytes)
        return buffer

    def tensor_map(self, buffer, item, *shape):
        return bytes(self.simulator.tensor_map(UINT_TYPES[item], c_void_p(buffer.address), *shape))

    def launch(self, ptx, kernel, arguments, grid, threads, cluster, shared):
        values = [ctypes.create_string_buffer(bytes(each)) for each in arguments]
        with self.simulator.loaded(ptx):
            self.simulator.launch(kernel, grid, threads, *values, cluster=cluster, shared=shared)


class Hopper:
    def __init__(self):
        self.driver, self.modules, self.buffers = ctypes.CDLL("libcuda.so.1"), {}, []

    def buffer(self, array):
        self.buffers.append(Buffer(array, "cuda"))  # a map does not keep its tensor alive
        return self.buffers[-1]

    def tensor_map(self, buffer, item, extents, strides, box, swizzle):
        rank, room = len(extents), ctypes.create_string_buffer(256)
        map = c_void_p((ctypes.addressof(room) + 127) & ~127)
        arrays = (c_uint64, extents), (c_uint64, strides), (c_uint32, box), (c_uint32, [1] * rank)
        arrays = [(kind * rank)(*values) for kind, values in arrays]
        tensor = UINT_TYPES[item], rank, c_void_p(buffer.address)
        assert self.driver.cuTensorMapEncodeTiled(map, *tensor, *arrays, 0, swizzle, 0, 0) == 0
        return ctypes.string_at(map, 128)

    def launch(self, ptx, kernel, arguments, grid, threads, cluster, shared):
        driver, function = self.driver, c_void_p()
        if ptx not in self.modules:
            self.modules[ptx] = c_void_p()
            assert driver.cuModuleLoadData(byref(self.modules[ptx]), ptx.encode()) == 0
        assert driver.cuModuleGetFunction(byref(function), self.modules[ptx], kernel.encode()) == 0
        attribute = struct.pack("I4x3I52x", CLUSTER_DIMENSION, *cluster)  # CUlaunchAttribute
        attributes = ctypes.cast(attribute, c_void_p).value
        config = struct.pack("7IPPI4x", *grid, threads, 1, 1, shared, 0, attributes, 1)
        values = (ctypes.c_char_p * len(arguments))(*map(bytes, arguments))
        assert driver.cuLaunchKernelEx(config, function, values, None) == 0
        torch.cuda.synchronize()
