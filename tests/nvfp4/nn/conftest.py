import pytest
import torch

from archflags_nvfp4._format.layout import to_linear
from archflags_nvfp4._format.tensor import Operand
from archflags_nvfp4._nn import state
from archflags_nvfp4._ops import experts_cuda, pack


def _pack(w):
    """Like Hopper's: a flat buffer, where a negative scale has handed its sign to its codes."""
    scales = to_linear(w.scales, *w.shape, w.layout)
    data = w.data ^ (scales >> 7).repeat_interleave(8, dim=1) * 0x88
    packed = torch.cat([data, scales & 0x7F], dim=1).flatten().flip(0)
    return Operand(packed, None, w.global_scale, pack.LAYOUT)


def _unpack(packed, global_scale, layout, rows, cols):
    both = packed.flip(0).view(rows, -1)
    return both[:, : cols // 2].contiguous(), both[:, cols // 2 :].contiguous()


@pytest.fixture(params=["cpu", "mock-packed", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request, monkeypatch):
    """A device. With "mock-packed", layers on the CPU keep their state as they do on Hopper.

    That tests all of the layer's own code, and none of the kernels that pack.
    """
    if request.param != "mock-packed":
        return request.param
    monkeypatch.setattr(state, "is_gpu", lambda device: device.type == "cpu")
    monkeypatch.setattr(pack, "can_pack", lambda device: True)
    monkeypatch.setattr(experts_cuda, "reads_packed", state.is_gpu)
    monkeypatch.setattr(pack, "pack", _pack)
    monkeypatch.setattr(pack, "unpack", _unpack)
    return "cpu"


@pytest.fixture
def is_live(place):
    """Whether a layer's state dict is its own memory there."""
    return not state.is_gpu(torch.device(place))
