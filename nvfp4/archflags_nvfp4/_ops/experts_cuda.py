"""The op `experts` for CUDA tensors: from a layer and its inputs to the struct of experts.h."""

from __future__ import annotations

import ctypes
import math

import torch
from torch import Tensor

from .._abi import experts as abi
from .._abi.base import CTensor, Layout
from .._abi.library import NoVariantError
from .._format.tensor import Operand
from . import pack
from .calls import DTYPES, address, aligned, c_tensor, make_call
from .experts_problem import ACTIVATIONS, Experts, Layer, check_inputs
from .launchers import Launcher
from .matmul_cuda import Use, launch


def _template(layer: Layer) -> abi.CExpertsArgs:
    """For a layer that is checked and `aligned`."""
    gate_up, down = (
        c_tensor(Operand(*stack[:4]), shape=(layer.experts * stack.padded_rows, stack.cols))
        for stack in (layer.gate_up, layer.down)
    )
    return abi.CExpertsArgs(
        gate_up=gate_up,
        down=down,
        input_scales=address(layer.input_scales),
        experts=layer.experts,
        gated=layer.gate_up.matrices == 2,
        activation=ACTIVATIONS[layer.activation],
        quantize_input=layer.quantize_input,
        input_scales_divide=layer.input_scales_divide,
    )


def _set_inputs(
    args: abi.CExpertsArgs, x: Tensor, ids: Tensor, weights: Tensor, out: Tensor
) -> object:
    """Returns what must stay alive until the launch."""
    x, ids, weights = aligned(x), ids.contiguous(), weights.contiguous()
    args.x, args.out = x.data_ptr(), out.data_ptr()
    args.topk_ids, args.topk_weights = ids.data_ptr(), weights.data_ptr()
    *leading, args.top = ids.shape
    args.tokens, args.id_bytes = math.prod(leading), ids.itemsize
    args.dtype, args.weights_dtype = DTYPES[x.dtype], DTYPES[weights.dtype]
    return x, ids, weights


def experts(p: Experts, out: Tensor, use: Use = launch) -> None:
    layer = Layer.from_flat(*(aligned(v) if isinstance(v, Tensor) else v for v in p.layer.flat()))
    args = _template(layer)
    _inputs = _set_inputs(args, p.x, p.ids, p.weights, out)
    use(abi.experts, args, out, p.variant)


class ExpertsLauncher(Launcher):
    def __init__(self, layer: Layer) -> None:
        super().__init__(abi.experts, layer.device)
        self._hidden, self._args = layer.hidden, _template(layer)

    def __call__(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        check_inputs(x, ids, weights, self._hidden, self._device)
        out = torch.empty(*x.shape, dtype=x.dtype, device=self._device)
        args = abi.CExpertsArgs.from_buffer_copy(self._args)
        _inputs = _set_inputs(args, x, ids, weights, out)
        self._launch(bytes(args), (args.tokens, args.top), out)
        return out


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
