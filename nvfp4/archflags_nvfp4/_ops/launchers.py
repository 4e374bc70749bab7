"""Eager calls that skip the dispatcher. A module checks its weights once, and keeps their struct.

A launcher holds addresses, not tensors, so it must not outlive them: see _nn/eager.py. Each call
makes its own arguments, since threads may share a module.

This code sets the pace of a model's decoding, and runs there with cold caches, so each frame and
each object shows in the tokens a second. That is why structs are passed as bytes.
"""

from __future__ import annotations

import ctypes
from collections.abc import Hashable

import torch
from torch import Tensor

from .._abi import library, matmul, quantize
from .._abi.base import CCall, CTensor, Layout, packer
from .._format.layout import scales_shape
from .._format.tensor import Operand
from . import slabs
from .calls import DTYPES, add_workspace, aligned, c_tensor, current_stream, make_call
from .matmul_cuda import launch
from .matmul_problems import HALF_TYPES

_HALF_TYPES = {dtype: int(DTYPES[dtype]) for dtype in HALF_TYPES}
_ALIGNMENT = 256  # of a workspace
_pack_call, _pack_gemm, _pack_linear = map(packer, (CCall, matmul.CGemmArgs, matmul.CLinearArgs))


class Launcher:
    def __init__(self, op: matmul.Op, device: torch.device) -> None:
        self._op, self._device, self._index = op, device, device.index
        self._run = library.untyped(f"nvfp4_{op.name}")
        self._measured: tuple[Hashable, int] = None, 0  # the last call's sizes, and its workspace

    def _launch(self, args: bytes, sizes: Hashable, like: Tensor) -> None:
        index, (known, size), at = self._index, self._measured, 0
        if known != sizes:
            answer = ctypes.c_size_t()
            self._op.workspace(make_call(like, None), self._op.args.from_buffer_copy(args), answer)
            self._measured = _, size = sizes, answer.value
        if size:
            workspace = torch.empty(size, dtype=torch.uint8, device=self._device)
            at = workspace.data_ptr()
        if self._run(_pack_call(index, current_stream(index), 0, at, size), args):
            # Either ARCHFLAGS_DISABLE has changed, and with it the workspace, or this raises.
            self._measured = None, 0
            launch(self._op, self._op.args.from_buffer_copy(args), like, None)


class LinearLauncher(Launcher):
    """For a weight that is checked, `aligned` and not empty."""

    def __init__(self, op: matmul.Op, w: Operand, shape: tuple[int, int]) -> None:
        super().__init__(op, w.data.device)
        self._rows, self._cols = shape
        self._may_decode = op is matmul.linear and not w.is_packed
        self._w = bytes(c_tensor(w, shape=shape))

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor | None:
        """None unless the call is an ordinary one. The op then takes it, or says what is wrong."""
        dtype, shape, bias_at = x.dtype, [*x.shape], 0
        code = _HALF_TYPES.get(dtype)
        if code is None or not shape or shape[-1] != self._cols or x.get_device() != self._index:
            return None
        m = x.numel() // self._cols
        if self._may_decode and slabs.pays(m, dtype):
            return None
        if bias is not None:
            if bias.shape != (self._rows,) or bias.get_device() != self._index:
                return None
            bias = aligned(bias if bias.dtype is dtype else bias.to(dtype))
            bias_at = bias.data_ptr()
        shape[-1] = self._rows
        out = torch.empty(*shape, dtype=dtype, device=self._device)
        self._multiply(aligned(x), m, bias_at, out, code)
        return out

    def _multiply(self, x: Tensor, m: int, bias: int, out: Tensor, dtype: int) -> None:
        self._launch(_pack_linear(x.data_ptr(), m, self._w, bias, out.data_ptr(), dtype, 0), m, out)


class QuantizingLauncher(LinearLauncher):
    """`quantize` and then `gemm`. Without a stored `scale`, the input is measured."""

    def __init__(
        self, w: Operand, shape: tuple[int, int], scale: Tensor | None, is_divisor: bool
    ) -> None:
        super().__init__(matmul.gemm, w, shape)
        self._scale = None if scale is None else (scale.data_ptr(), is_divisor)

    def _multiply(self, x: Tensor, m: int, bias: int, out: Tensor, dtype: int) -> None:
        # One allocation: the quantizer's workspace, the global scale, the scales and the codes.
        cols, call = self._cols, CCall(self._index, current_stream(self._index))
        down, across = scales_shape(m, cols, "swizzled")
        codes = 2 * _ALIGNMENT + down * across
        _memory = add_workspace(call, codes + m * cols // 2)
        start, call.workspace_bytes = call.workspace, _ALIGNMENT
        scale, scales = start + _ALIGNMENT, start + 2 * _ALIGNMENT
        a = CTensor(start + codes, scales, scale, m, cols, Layout.SWIZZLED)
        matrix = quantize.CMatrix(x.data_ptr(), m, cols, cols, dtype)
        if self._scale is None:
            quantize.quantize(call, matrix, None, a, None)
        else:
            quantize.quantize_scaled(call, matrix, *self._scale, a)
        self._launch(_pack_gemm(bytes(a), self._w, bias, out.data_ptr(), dtype, 0), m, out)
