"""The step from torch tensors to the C ABI."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad

from .._abi.base import LAYOUTS, CCall, CTensor, Dtype
from .._format.tensor import Operand

DTYPES = {torch.bfloat16: Dtype.BF16, torch.float16: Dtype.FP16, torch.float32: Dtype.FP32}

# The public route builds a Stream object, which costs more than the rest of a call.
current_stream: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)


_cuda = functools.cache(functools.partial(torch.device, "cuda"))
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def is_unobserved(*tensors: torch.Tensor | None) -> bool:
    """Whether a call may skip the dispatcher: nothing traces it, and nothing wants a gradient."""
    if torch.compiler.is_compiling():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN or (tensor.requires_grad and torch.is_grad_enabled())
        ):
            return False
    return not (
        _is_torch_function_mode_enabled()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )


def make_call(like: torch.Tensor, variant: str | None) -> CCall:
    """A call on the tensor's device and that device's current stream, with no workspace yet."""
    index = like.get_device()
    return CCall(index, current_stream(index), None if variant is None else variant.encode())


def add_workspace(call: CCall, size: int) -> torch.Tensor:
    """Give the call scratch memory. Keep the result alive until the call has returned."""
    workspace = torch.empty(size, dtype=torch.uint8, device=_cuda(call.device))
    call.workspace, call.workspace_bytes = workspace.data_ptr(), size
    return workspace


def is_aligned(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.data_ptr() % 16 == 0


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor if it is contiguous and aligned to 16 bytes, else such a copy. Keep it alive."""
    return tensor if is_aligned(tensor) else tensor.clone(memory_format=torch.contiguous_format)


def aligned_operand(q: Operand) -> Operand:
    scales = None if q.scales is None else aligned(q.scales)
    return Operand(aligned(q.data), scales, q.global_scale, q.layout)


def address(tensor: torch.Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def c_tensor(q: Operand, rht: bool = False, shape: tuple[int, int] | None = None) -> CTensor:
    """Describe tensors that are already `aligned`. Flat data needs its matrix's `shape`."""
    rows, cols = shape or q.shape
    data, scales, global_scale = q.data.data_ptr(), address(q.scales), q.global_scale.data_ptr()
    layout = LAYOUTS.get(q.layout)
    if layout is None:
        raise ValueError(
            f"the weight has the layout {q.layout!r}, which this release does not know; upgrade "
            "archflags-nvfp4, or export the program again"
        )
    return CTensor(data, scales, global_scale, rows, cols, layout, rht)
