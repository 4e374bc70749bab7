"""Lets torch code that was written for a GPU run on the simulator, with no change.

A "cuda" tensor is a CPU tensor whose storage is marked. torch's own ops run on the CPU and pass the
mark on. The library's ops go to their CUDA kernels, and so through the C ABI. A tensor becomes
device memory, to the byte, when its address is taken.
"""

import math

import pytest
import torch
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda", 0)
CUDA_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
ALIGNMENT = 512
Tensor = torch.Tensor

ANSWERS = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}
UNFILLED = (torch.empty, Tensor.new_empty)
MAKE_WORKSPACES = (torch.empty, torch.full, torch.zeros)
NOT_MODELLED = ("CUDAGraph", "Event", "Stream", "mem_get_info", "memory_allocated")


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "simulated")


def names_gpu(device):
    return isinstance(device, int) or str(device).startswith("cuda")


def aligned(tensor):
    """A copy that starts where torch's CUDA allocator would start it."""
    storage = torch.UntypedStorage(tensor.nbytes + ALIGNMENT)
    start = -storage.data_ptr() % ALIGNMENT
    copy = tensor.new().set_(storage[start : start + tensor.nbytes], 0, tensor.shape)
    return copy.copy_(tensor)


def needs_a_real_gpu(*_, **__):
    pytest.skip("the simulator has no streams, graphs, profiler or allocator")


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls, "cpu")


class SimulatedGpu(TorchFunctionMode):
    def __init__(self, simulator):
        super().__init__()
        self.simulator = simulator
        self.largest_tensor = math.inf  # in elements; a test that makes a larger one is skipped

    def patch(self, patch):
        """Answer for the parts of torch that no mode sees."""
        capability = divmod(self.simulator.settings.capability, 10)
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
        patch.setattr(torch.cuda, "synchronize", lambda device=None: None)
        patch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 0, raising=False)
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(torch.profiler, "profile", needs_a_real_gpu)
        for name in NOT_MODELLED:
            patch.setattr(torch.cuda, name, needs_a_real_gpu)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        inputs = tensors_in([*args, *kwargs.values()])
        gpu = any(map(on_gpu, inputs))
        if gpu and function in ANSWERS:
            return ANSWERS[function]
        if gpu and function is Tensor.data_ptr:
            return self.address(*args)
        if gpu and getattr(function, "namespace", None) == "archflags_nvfp4":
            with self:
                return function.redispatch(CUDA_KERNELS, *args, **kwargs)

        if function in (Tensor.cuda, Tensor.cpu, Tensor.to):
            result, gpu = self.move(function, *args, **kwargs)
        else:
            if kwargs.get("device") is not None and (gpu := names_gpu(kwargs["device"])):
                kwargs["device"] = "cpu"
            result = function(*args, **kwargs)
        if gpu and function in UNFILLED:
            result.untyped_storage().fill_(0xFF)  # NaN, in place of what was there before
        if gpu and function in MAKE_WORKSPACES:
            result = aligned(result)
        if gpu:
            self.mark(result, inputs)
        return result

    def move(self, function, tensor, *args, **kwargs):
        if function is not Tensor.to:
            args, kwargs = [function.__name__], {}
        copy = kwargs.pop("copy", False)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        like = tensors_in(args) or [tensor]
        gpu = on_gpu(like[0]) if device is None or like[0] is not tensor else names_gpu(device)
        return tensor.to(dtype or tensor.dtype, copy=copy or gpu != on_gpu(tensor)), gpu

    def mark(self, result, inputs):
        for tensor in tensors_in(result):
            storage = tensor.untyped_storage()
            if not any(storage is other.untyped_storage() for other in inputs):
                storage.simulated = True
                if tensor.numel() > self.largest_tensor:
                    pytest.skip("a tensor is too large for the simulator")

    def address(self, tensor):
        if tensor.numel():
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            size = (1 + sum((count - 1) * step for count, step in steps)) * tensor.itemsize
            self.simulator.declare(tensor, tensor.data_ptr(), size)
        return tensor.data_ptr()
