"""The linear layer."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from .._arguments import InputMode, check_tensor, input_mode
from .._format.constants import BLOCK
from .._format.tensor import QuantizedTensor
from .._ops.calls import DTYPES, is_unobserved
from .._ops.launchers import LinearLauncher
from .._ops.quantize import quantize
from . import conventions, offload
from .checkpoint import CheckpointLayer, read_layer, state_of
from .conventions import TERMS
from .forward import forward, launcher
from .holder import Holder, calibrated, copied, half_type
from .state import State
from .weight import Weight, weight


def as_layer(w: object) -> CheckpointLayer:
    if isinstance(w, CheckpointLayer):
        return w
    if isinstance(w, Weight):
        return CheckpointLayer(w, **{field: getattr(w._state(), field) for field in TERMS})
    if isinstance(w, QuantizedTensor):
        return CheckpointLayer(w)
    if isinstance(w, Holder):
        return read_layer(w.state_dict())
    if isinstance(w, torch.nn.Linear):
        if w.weight.dtype not in DTYPES or w.weight.shape[-1] % BLOCK != 0:
            raise ValueError(
                f"the layer's weight is {w.weight.dtype} {tuple(w.weight.shape)}; NVFP4 needs "
                f"bf16, fp16 or fp32 with in_features a multiple of {BLOCK}, so convert this "
                "layer or leave it as it is"
            )
        return CheckpointLayer(quantize(w.weight.detach()), w.bias)
    if isinstance(w, Mapping):
        return read_layer(w)
    raise TypeError(
        f"w is a {type(w).__name__}; pass the result of quantize(), a torch.nn.Linear, or one "
        "layer's checkpoint tensors"
    )


class Linear(Holder, torch.nn.Module):
    """`x @ w.T + bias` with a frozen NVFP4 weight, for bf16 or fp16 `x` `[..., K]`.

    The module keeps one copy of the weight, in the layout that is fastest on its device. Its state
    dict is always an ordinary NVFP4 checkpoint.

    Args:
        w: an NVFP4 tensor `[N, K]`, a `torch.nn.Linear` to quantize, or a checkpoint's layer: the
            result of `read_layer`, or that one layer's tensors by name.
        bias: `[N]`; by default the layer's own.
        quantize_input: quantize `x` too, with the checkpoint's activation scale if there is one,
            and call `gemm`. This is what reaches Blackwell's FP4 tensor cores. With "fp8", large
            batches on Hopper round both operands to FP8 instead, and all other calls are exact.
    """

    def __init__(
        self,
        w: QuantizedTensor | torch.nn.Linear | CheckpointLayer | Mapping[str, Tensor],
        bias: Tensor | None = None,
        quantize_input: InputMode = False,
    ) -> None:
        torch.nn.Module.__init__(self)  # in a model's layers, super() is torch.nn.Linear
        layer = as_layer(w)
        q = layer.weight
        bias = layer.bias if bias is None else bias
        check_tensor("bias", bias, optional=True)
        if q.rht:
            raise ValueError(
                "w carries the random Hadamard transform, which a layer's state dict cannot "
                "record; quantize it with rht=False"
            )
        if bias is not None and (bias.shape != (q.rows,) or not bias.is_floating_point()):
            raise ValueError(
                f"bias is {bias.dtype} {tuple(bias.shape)}; it must be {q.rows} floats"
            )
        self.out_features, self.in_features = q.rows, q.cols
        self._quantize_input = input_mode(quantize_input)
        self._convention = conventions.named(layer.convention, conventions.WRITTEN).name
        self._dtype = half_type(w.weight if isinstance(w, torch.nn.Linear) else w, bias)
        self.bias = None if bias is None else torch.nn.Parameter(copied(bias, q.device), False)
        self._copy_in(calibrated(state_of(layer)), q.device)

    @property
    def quantize_input(self) -> InputMode:
        return self._quantize_input

    @property
    def weight(self) -> Weight:
        """A QuantizedTensor that torch also takes as a 16-bit tensor. Making it reads nothing."""
        own, given = self._own_state(), self._given
        device = own.data.device

        def state() -> State:
            return own if given is None else self._merged(own, given).to(device)

        return self._owned(weight(state, self._shape, self._dtype, device))

    def forward(self, x: Tensor) -> Tensor:
        bias = self.bias
        if is_unobserved(x, bias) and self._given is None and getattr(x, "is_cuda", False):
            direct = self._launcher()
            out: Tensor | None = None if direct is None else direct.forward(x, bias)
            if out is not None:
                return out
        state = self._own_state()
        if self._given is not None:
            state = self._merged(state, self._given)
            if isinstance(self._given, offload.Offloaded):
                state = state.to(self._data.device)
        return forward(x, state, self._shape, bias, self._quantize_input)

    def _new_launcher(self) -> LinearLauncher | None:
        return launcher(self._own_state(), self._shape, self._quantize_input)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, quantize_input={self._quantize_input!r}"
        )


# torch.load's list of allowed classes goes by this name, which stored pickles hold.
Linear.__module__ = "archflags_nvfp4._linear"
