"""The op `experts` for CUDA tensors: from a layer and its inputs to the struct of experts.h."""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor

from .._abi import experts as abi
from .._abi.base import CTensor, Layout
from .._abi.library import NoVariantError
from .._format.tensor import Operand
from . import pack
from .calls import DTYPES, address, aligned, c_tensor, make_call
from .experts_problem import ACTIVATIONS, Experts, Layer, check_inputs
from .matmul_cuda import Use, launch


class Launcher:
    """A checked layer's half of the struct, which a module keeps from call to call.

    It holds the layer's addresses, and keeps alive only the copies that it had to make.
    """

    def __init__(self, layer: Layer) -> None:
        self.copies: list[Tensor] = []
        self._hidden, self._device = layer.hidden, layer.device
        gate_up, down = (
            c_tensor(
                Operand(*map(self._aligned, stack[:3]), stack.layout),  # type: ignore[call-arg, arg-type]
                shape=(layer.experts * stack.padded_rows, stack.cols),
            )
            for stack in (layer.gate_up, layer.down)
        )
        self._args = abi.CExpertsArgs(
            gate_up=gate_up,
            down=down,
            input_scales=address(self._aligned(layer.input_scales)),
            experts=layer.experts,
            gated=layer.gate_up.matrices == 2,
            activation=ACTIVATIONS[layer.activation],
            quantize_input=layer.quantize_input,
            input_scales_divide=layer.input_scales_divide,
        )

    def _aligned(self, tensor: Tensor | None) -> Tensor | None:
        result = None if tensor is None else aligned(tensor)
        if result is not None and result is not tensor:
            self.copies.append(result)
        return result

    def __call__(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        check_inputs(x, ids, weights, self._hidden, self._device)
        out = torch.empty(*x.shape, dtype=x.dtype, device=self._device)
        self.fill(out, x, ids, weights, launch, None)
        return out

    def fill(
        self, out: Tensor, x: Tensor, ids: Tensor, weights: Tensor, use: Use, variant: str | None
    ) -> None:
        x, ids, weights = aligned(x), ids.contiguous(), weights.contiguous()
        args = abi.CExpertsArgs.from_buffer_copy(self._args)  # threads may share a module
        args.x, args.out = x.data_ptr(), out.data_ptr()
        args.topk_ids, args.topk_weights = ids.data_ptr(), weights.data_ptr()
        args.tokens = x.numel() // self._hidden if self._hidden else 0
        args.top, args.id_bytes = ids.shape[-1], ids.itemsize
        args.dtype, args.weights_dtype = DTYPES[x.dtype], DTYPES[weights.dtype]
        use(abi.experts, args, out, variant)


def experts(p: Experts, out: Tensor, use: Use = launch) -> None:
    Launcher(p.layer).fill(out, p.x, p.ids, p.weights, use, p.variant)


def reads_packed(device: torch.device, variant: str | None = None) -> bool:
    """Whether this device can pack, and an enabled variant, or the one named, reads the result."""
    if not pack.can_pack(device):
        return False
    # The smallest layer. Measuring its workspace follows none of its pointers.
    anywhere = torch.empty(16, dtype=torch.uint8, device=device)
    at = anywhere.data_ptr()
    stack = CTensor(at, None, at, abi.EXPERT_ROWS, 16, Layout.PACKED)
    args = abi.CExpertsArgs(at, at, at, None, 1, stack, stack, experts=1, top=1, id_bytes=4)
    try:
        abi.experts.workspace(make_call(anywhere, variant), args, ctypes.c_size_t())
    except NoVariantError:
        return False
    return True
