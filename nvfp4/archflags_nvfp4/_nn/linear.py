"""The linear layer."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._arguments import check_tensor, flag
from .._format.constants import AMAX_PER_GLOBAL_SCALE, BLOCK
from .._format.tensor import Operand, QuantizedTensor
from .._ops import matmul_ops, matmul_problems, pack
from .._ops.calls import DTYPES
from .._ops.gradient import without_gradient
from .._ops.matmul import activations, gemm
from .._ops.quantize import quantize
from .checkpoint import CheckpointLayer, read_layer, weight_names, write_layer


def _as_layer(w: object) -> CheckpointLayer:
    if isinstance(w, CheckpointLayer):
        return w
    if isinstance(w, QuantizedTensor):
        return CheckpointLayer(w)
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


def _copy(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.detach().to(device, copy=True, memory_format=torch.contiguous_format)


class Linear(torch.nn.Module):
    """`x @ w.T + bias` with an NVFP4 weight, for inference on bf16 or fp16 `x` `[..., K]`.

    The module keeps one copy of the weight, in the layout that is fastest on its device. Its state
    dict is always an ordinary NVFP4 checkpoint.

    Args:
        w: an NVFP4 tensor `[N, K]`, a `torch.nn.Linear` to quantize, or a checkpoint's layer: the
            result of `read_layer`, or that one layer's tensors by name.
        bias: `[N]`; by default the layer's own.
        quantize_input: quantize `x` too, with the checkpoint's activation scale if there is one,
            and call `gemm`. This is what reaches Blackwell's FP4 tensor cores.
    """

    _data: Tensor
    _scales: Tensor | None  # None if `_data` is packed
    _global_scale: Tensor
    _inverse_global_scale: Tensor | None
    _input_scale: Tensor | None
    _inverse_input_scale: Tensor | None

    def __init__(
        self,
        w: QuantizedTensor | torch.nn.Linear | CheckpointLayer | Mapping[str, Tensor],
        bias: Tensor | None = None,
        quantize_input: bool = False,
    ) -> None:
        super().__init__()
        layer = _as_layer(w)
        weight = layer.weight
        bias = layer.bias if bias is None else bias
        check_tensor("bias", bias, optional=True)
        if weight.rht:
            raise ValueError(
                "w carries the random Hadamard transform, which a layer's state dict cannot "
                "record; quantize it with rht=False"
            )
        if bias is not None and (bias.shape != (weight.rows,) or not bias.is_floating_point()):
            raise ValueError(
                f"bias is {bias.dtype} {tuple(bias.shape)}; it must be {weight.rows} floats"
            )
        self.out_features, self.in_features = weight.rows, weight.cols
        self._quantize_input = flag("quantize_input", quantize_input)
        self.bias = None if bias is None else torch.nn.Parameter(_copy(bias, weight.device), False)
        self._hold(layer, weight.device)

    @property
    def quantize_input(self) -> bool:
        return self._quantize_input

    @property
    def weight(self) -> QuantizedTensor:
        """The weight as an NVFP4 tensor. Where it is packed, each use unpacks a copy."""
        if self._scales is None:
            w = pack.unpack(self._data, self._global_scale, self.out_features, self.in_features)
        else:
            w = QuantizedTensor(self._data, self._scales, self._global_scale)
        w.inverse_global_scale = self._inverse_global_scale
        return w

    def forward(self, x: Tensor) -> Tensor:
        x = activations(x, "gemm")
        bias = None if self.bias is None else self.bias.to(x.dtype)
        if not self._quantize_input:
            layout = "packed" if self._scales is None else "swizzled"
            w = Operand(self._data, self._scales, self._global_scale, layout)
            problem = matmul_problems.Linear(x, w, self.out_features, self.in_features, bias)
            out = matmul_ops.linear(*problem.flat())
            return without_gradient(out, x, bias)
        matmul_problems.check_activations(x, self.in_features)
        amax = None if self._input_scale is None else self._input_scale * AMAX_PER_GLOBAL_SCALE
        rows = quantize(x.unsqueeze(0).flatten(0, -2), amax)
        out = gemm(rows, self.weight, bias, x.dtype).view(*x.shape[:-1], self.out_features)
        return without_gradient(out, x)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, quantize_input={self._quantize_input}"
        )

    def _layer(self) -> CheckpointLayer:
        scales = self._input_scale, self._inverse_input_scale
        return CheckpointLayer(self.weight, self.bias, *scales, self._convention)

    def _hold(self, layer: CheckpointLayer, device: torch.device) -> None:
        """Take a copy of all but the bias. Buffers that still fit stay, for graphs' sake."""
        w = layer.weight.to(device)
        packs = not self._quantize_input and pack.can_pack(device)
        parts = {
            "_data": pack.pack(w) if packs else w.data,
            "_scales": None if packs else w.with_layout("swizzled").scales,
            "_global_scale": w.global_scale,
            "_inverse_global_scale": w.inverse_global_scale,
            "_input_scale": layer.input_scale,
            "_inverse_input_scale": layer.inverse_input_scale,
        }
        for name, new in parts.items():
            old = self._buffers.get(name)
            if new is None or old is None or (old.shape, old.device) != (new.shape, device):
                self.register_buffer(name, new if new is None else _copy(new, device), False)
            else:
                old.copy_(new)
        self._convention = layer.convention

    def _use_plain_weight(self) -> None:
        w = self.weight.with_layout("swizzled")
        self._data, self._scales = w.data, w.scales

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Linear:
        """Every `.to()`, `.cuda()` and `.half()` ends here. A cast reaches only the bias."""
        device = fn(self._data.new_empty(0)).device
        moves = device != self._data.device
        if moves:
            self._use_plain_weight()
        before = dict(self.named_buffers(remove_duplicate=False))
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, old in before.items():
            if self.get_buffer(name).dtype != old.dtype:
                setattr(self, name, old.to(device))
        if moves:
            self._hold(self._layer(), device)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A packed weight must not reach a file, which another GPU or release may open."""
        w = self.weight.with_layout("swizzled")
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return {**state, "_buffers": {**self._buffers, "_data": w.data, "_scales": w.scales}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self._data.is_cuda:
            self._hold(self._layer(), self._data.device)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        destination.update(write_layer(dataclasses.replace(self._layer(), bias=None), prefix))
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Read either convention. torch's own method then loads the bias and judges the rest."""
        rest = {name: value for name, value in state_dict.items() if name.startswith(prefix)}
        if rest.keys() <= {prefix + "bias"}:
            missing_keys.extend(self._names(prefix))
        else:
            try:
                layer = read_layer(rest, prefix)
                self._check_shape(layer.weight, prefix)
            except ValueError as error:
                error_msgs.append(str(error))
                return
            assigns = local_metadata.get("assign_to_params_buffers", False)
            self._hold(layer, layer.weight.device if assigns else self._data.device)
            for name in self._names(prefix):
                del rest[name]
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _names(self, prefix: str) -> list[str]:
        return weight_names(prefix, self._convention, self._input_scale is not None)

    def _check_shape(self, w: QuantizedTensor, prefix: str) -> None:
        if w.shape != (self.out_features, self.in_features):
            raise ValueError(
                f"size mismatch for {prefix}weight: the checkpoint has {w.rows} x {w.cols} values, "
                f"and the layer has {self.out_features} x {self.in_features}"
            )


# torch.load's list of allowed classes goes by this name, which stored pickles hold.
Linear.__module__ = "archflags_nvfp4._linear"
