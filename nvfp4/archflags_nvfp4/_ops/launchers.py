"""Eager calls that skip the dispatcher. A module checks its weights once, and keeps their struct.

A launcher holds addresses, not tensors, so it must not outlive them: see _nn/eager.py. Each call
fills in a copy of the struct, since threads may share a module.
"""

from __future__ import annotations

import ctypes
from collections.abc import Hashable

import torch
from torch import Tensor

from .._abi import matmul, quantize
from .._abi.base import CCall, CTensor, Layout
from .._format.layout import scales_shape
from .._format.tensor import Operand
from . import slabs
from .calls import DTYPES, add_workspace, aligned, c_tensor, current_stream
from .matmul_cuda import launch
from .matmul_problems import HALF_TYPES

_HALF_TYPES = {dtype: int(DTYPES[dtype]) for dtype in HALF_TYPES}
_ALIGNMENT = 256  # of a workspace


class Launcher:
    def __init__(self, op: matmul.Op, device: torch.device) -> None:
        self._op, self._device, self._index = op, device, device.index
        self._measured: tuple[Hashable, int] = None, 0  # the last call's sizes, and its workspace

    def _launch(self, args: ctypes.Structure, sizes: Hashable, like: Tensor) -> None:
        call, (known, size) = CCall(self._index, current_stream(self._index)), self._measured
        if known != sizes:
            answer = ctypes.c_size_t()
            self._op.workspace(call, args, answer)
            self._measured = _, size = sizes, answer.value
        _workspace = add_workspace(call, size) if size else None
        try:
            self._op.run(call, args)
        except ValueError:  # ARCHFLAGS_DISABLE may have changed, and with it the workspace
            self._measured = None, 0
            launch(self._op, args, like, None)


class LinearLauncher(Launcher):
    """For a weight that is checked, `aligned` and not empty."""

    def __init__(self, op: matmul.Op, w: Operand, shape: tuple[int, int]) -> None:
        super().__init__(op, w.data.device)
        self._rows, self._cols = shape
        self._may_decode = op is matmul.linear and not w.is_packed
        self._args = self._template(c_tensor(w, shape=shape))

    def _template(self, w: CTensor) -> ctypes.Structure:
        return matmul.CLinearArgs(w=w)

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor | None:
        """None unless the call is an ordinary one. The op then takes it, or says what is wrong."""
        dtype, shape = x.dtype, [*x.shape]
        code = _HALF_TYPES.get(dtype)
        if code is None or not shape or shape[-1] != self._cols or x.get_device() != self._index:
            return None
        m, args = x.numel() // self._cols, type(self._args).from_buffer_copy(self._args)
        if self._may_decode and slabs.pays(m, dtype):
            return None
        if bias is not None:
            if bias.shape != (self._rows,) or bias.get_device() != self._index:
                return None
            bias = aligned(bias if bias.dtype is dtype else bias.to(dtype))
            args.bias = bias.data_ptr()
        shape[-1] = self._rows
        out = torch.empty(*shape, dtype=dtype, device=self._device)
        args.out, args.dtype = out.data_ptr(), code
        x = aligned(x)
        _operand = self._set_input(args, x, m)
        self._launch(args, m, out)
        return out

    def _set_input(self, args: ctypes.Structure, x: Tensor, m: int) -> Tensor:
        """Returns what must stay alive until the launch."""
        args.x, args.m = x.data_ptr(), m
        return x


class QuantizingLauncher(LinearLauncher):
    """`quantize` and then `gemm`. Without a stored `scale`, the input is measured."""

    def __init__(
        self, w: Operand, shape: tuple[int, int], scale: Tensor | None, is_divisor: bool
    ) -> None:
        super().__init__(matmul.gemm, w, shape)
        self._scale = None if scale is None else (scale.data_ptr(), is_divisor)

    def _template(self, w: CTensor) -> ctypes.Structure:
        return matmul.CGemmArgs(a=CTensor(cols=w.cols, layout=Layout.SWIZZLED), b=w)

    def _set_input(self, args: ctypes.Structure, x: Tensor, m: int) -> Tensor:
        # One allocation: the quantizer's workspace, the global scale, the scales and the codes.
        cols, a, call = self._cols, args.a, CCall(self._index, current_stream(self._index))
        down, across = scales_shape(m, cols, "swizzled")
        codes = 2 * _ALIGNMENT + down * across
        memory = add_workspace(call, codes + m * cols // 2)
        start, call.workspace_bytes = call.workspace, _ALIGNMENT
        a.global_scale, a.scales = start + _ALIGNMENT, start + 2 * _ALIGNMENT
        a.data, a.rows = start + codes, m
        matrix = quantize.CMatrix(x.data_ptr(), m, cols, cols, args.dtype)
        if self._scale is None:
            quantize.quantize(call, matrix, None, a, None)
        else:
            quantize.quantize_scaled(call, matrix, *self._scale, a)
        return memory
