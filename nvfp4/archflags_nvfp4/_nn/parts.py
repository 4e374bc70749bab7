"""From a layer's tensors by key to its parts, by their fields in `State`. Any may be absent."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from .._arguments import check_tensor
from .._format.constants import BLOCK, FLT_MIN, NAN_SCALE, SIGN_BIT
from .._format.layout import scales_shape, to_linear
from . import conventions
from .conventions import BLOCK_SCALES, CODE_TYPES, INPUT_SCALES, TERMS, Convention

_MAGNITUDE_BITS = (SIGN_BIT - 1) * 0x11  # of both codes in a byte


def shape_of(name: str, codes: Tensor) -> tuple[int, int]:
    check_tensor(name, codes)
    if codes.dtype not in CODE_TYPES or codes.dim() != 2 or 2 * codes.shape[1] % BLOCK != 0:
        raise ValueError(
            f"{name} is {codes.dtype} {tuple(codes.shape)}; NVFP4 codes are uint8 "
            f"[out_features, in_features / 2], with in_features a multiple of {BLOCK}"
        )
    return codes.shape[0], 2 * codes.shape[1]


def _shown(values: Tensor) -> str:
    return ", ".join(f"{value:.9g}" for value in values.flatten()[:4].tolist())


def checked_scale(name: str, scale: Tensor) -> Tensor:
    """One finite, positive fp32 value."""
    check_tensor(name, scale)
    if scale.is_meta:
        return scale
    scale = _as_scale(name, scale)
    values = scale.flatten()
    if not (values.isfinite() & (values > 0)).all():
        raise ValueError(
            f"{name} is {_shown(values)}; a scale must be finite and above zero, so calibrate or "
            "quantize this layer again"
        )
    if (values != values[0]).any():
        raise ValueError(
            f"{name} holds {len(values)} different scales ({_shown(values)}); a layer has one, so "
            "split the fused weight and read each shard with its own scale"
        )
    return scale if len(values) == 1 else values[:1].clone()


def checked_reciprocal(name: str, scale: Tensor) -> Tensor:
    return checked_scale(f"the reciprocal of {name}", scale.reciprocal())


def _as_scale(name: str, scale: Tensor) -> Tensor:
    if not scale.is_floating_point() or scale.numel() == 0:
        raise ValueError(f"{name} is {scale.dtype} {tuple(scale.shape)}; it must be one float")
    return scale.detach().float()


def is_uncalibrated(scale: Tensor) -> bool:
    """What an amax of zero leaves: 0, infinity, a subnormal or the reciprocal of one."""
    return not scale.is_meta and bool(
        ((scale >= 0) & ((scale < FLT_MIN) | (scale > 1 / FLT_MIN))).all()
    )


def check_block_scales(name: str, bits: Tensor, codes: Tensor | None) -> None:
    """A block of zeros may have the scale zero."""
    if bits.numel() and not bits.is_meta:
        largest = int(bits.max())
        if largest >= NAN_SCALE:
            raise ValueError(f"{name} holds NaN or negative scales; quantize this layer again")
        if largest == 0 and codes is not None and (codes & _MAGNITUDE_BITS).any():
            raise ValueError(f"{name} is all zero, but the codes are not; quantize the layer again")


def check_term(name: str, field: str, tensor: Tensor, shape: tuple[int, int]) -> None:
    rows, cols = shape
    wanted, fits = {
        "pre_quant_scale": (f"({cols},)", tensor.shape[-1:] == (cols,) and tensor.numel() == cols),
        "lora_a": (f"(rank, {cols})", tensor.dim() == 2 and tensor.shape[1] == cols),
        "lora_b": (f"({rows}, rank)", tensor.dim() == 2 and tensor.shape[0] == rows),
    }[field]
    if not fits or not tensor.is_floating_point():
        raise ValueError(
            f"{name} is {tensor.dtype} {tuple(tensor.shape)}; it must be floats {wanted}"
        )


class Reader:
    """Reads the tensors of a layer of known shape.

    `trusted` ones are checked only for shape and dtype, which does not wait for a GPU.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        prefix: str,
        convention: Convention,
        shape: tuple[int, int],
        trusted: bool = False,
    ) -> None:
        self._tensors, self._prefix, self._convention = tensors, prefix, convention
        self._shape, self._trusted = shape, trusted
        self.uncalibrated: list[str] = []  # the names of activation scales that were left out

    def parts(self) -> dict[str, Tensor | None]:
        tensors, keys = self._tensors, self._convention
        for key in conventions.APPLIED & tensors.keys():
            check_tensor(self._prefix + key, tensors[key])
        if conventions.COMFY_MARK in tensors:
            conventions.check_comfy_mark(tensors, self._prefix, keys)
        parts: dict[str, Tensor | None] = {}
        if keys.codes in tensors:
            parts["data"] = self._codes()
        if BLOCK_SCALES in tensors:
            parts["linear_scales"] = self._block_scales(parts.get("data"))
        if keys.global_scale in tensors:
            scale = self._scale(keys.global_scale, keys.divides)
            pair = (None, scale) if keys.divides else (scale, None)
            parts["global_scale"], parts["inverse_global_scale"] = pair
        if not INPUT_SCALES.keys().isdisjoint(tensors):
            parts["input_scale"], parts["inverse_input_scale"] = self._input_scale()
        for field, spellings in TERMS.items():
            if present := [key for key in spellings if key in tensors]:
                parts[field] = self._term(field, present)
        return parts

    def _codes(self) -> Tensor:
        name, codes = self._prefix + self._convention.codes, self._tensors[self._convention.codes]
        rows, cols = shape_of(name, codes)
        if (rows, cols) != self._shape:
            raise ValueError(
                f"size mismatch for {name}: the checkpoint has {rows} x {cols} values, and the "
                f"layer has {self._shape[0]} x {self._shape[1]}"
            )
        codes = codes.detach().view(torch.uint8)
        return codes << 4 | codes >> 4 if self._convention.high_nibble_first else codes

    def _block_scales(self, codes: Tensor | None) -> Tensor:
        """The bits of one e4m3 scale per block, row-major."""
        name, scales = self._prefix + BLOCK_SCALES, self._tensors[BLOCK_SCALES].detach()
        layout = "swizzled" if self._convention.swizzled else "linear"
        expected = scales_shape(*self._shape, layout)
        if scales.shape != expected:
            swizzled = scales.shape == scales_shape(*self._shape, "swizzled")
            raise ValueError(
                f"{name} is {tuple(scales.shape)}; NVFP4 has one scale for each {BLOCK} values, "
                f"so it must be {expected}"
                + swizzled
                * ", unless convention= is 'comfyui' or 'modelopt-swizzled'"
            )
        if scales.dtype not in (torch.uint8, torch.float8_e4m3fn):
            if not scales.is_floating_point():
                raise ValueError(f"{name} is {scales.dtype}; view its bytes as torch.float8_e4m3fn")
            # A model that was cast as a whole holds the same values in a wider type.
            narrow = scales.to(torch.float8_e4m3fn)
            if not scales.is_meta and not torch.equal(narrow.float(), scales.float()):
                raise ValueError(
                    f"{name} is {scales.dtype} and holds values that e4m3 does not have"
                )
            scales = narrow
        bits = to_linear(scales.view(torch.uint8), *self._shape, layout)
        if not self._trusted:
            check_block_scales(name, bits, codes)
        return bits

    def _scale(self, key: str, divides: bool) -> Tensor:
        name, scale = self._prefix + key, self._tensors[key]
        if self._trusted and scale.numel() == 1:
            return _as_scale(name, scale)
        scale = checked_scale(name, scale)
        if divides:
            checked_reciprocal(name, scale)
        return scale

    def _input_scale(self) -> tuple[Tensor | None, Tensor | None]:
        """As a multiplier or as a divisor. With neither, each input is measured."""
        own_first = dict.fromkeys([self._convention.input_scale, *INPUT_SCALES])
        scales = {}
        for key in (key for key in own_first if key in self._tensors):
            name = self._prefix + key
            if not self._trusted and is_uncalibrated(_as_scale(name, self._tensors[key])):
                self.uncalibrated.append(name)
            else:
                scales[key] = self._scale(key, INPUT_SCALES[key])
        if not scales:
            return None, None
        self._check_agree(
            {key: s.reciprocal() if INPUT_SCALES[key] else s for key, s in scales.items()}
        )
        key, scale = next(iter(scales.items()))
        return (None, scale) if INPUT_SCALES[key] else (scale, None)

    def _term(self, field: str, keys: list[str]) -> Tensor:
        for key in keys:
            name, tensor = self._prefix + key, self._tensors[key]
            check_term(name, field, tensor, self._shape)
            if not (self._trusted or tensor.is_meta or tensor.float().isfinite().all()):
                raise ValueError(f"{name} holds NaN or infinity; quantize this layer again")
        self._check_agree({key: self._tensors[key] for key in keys})
        return self._tensors[keys[0]]

    def _check_agree(self, spellings: dict[str, Tensor]) -> None:
        first, *others = (tensor.float().flatten() for tensor in spellings.values())
        if not first.is_meta and not all(torch.allclose(first, o, 2**-21, 0) for o in others):
            names = " and ".join(self._prefix + key for key in spellings)
            raise ValueError(f"{names} name one thing but differ; remove the one that is wrong")
