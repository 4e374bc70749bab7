"""Tensors that hold several matrices of a layer of experts: stacked, or gate and up in one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .._nn.conventions import BLOCK_SCALES, WRITTEN

_LARGE = {BLOCK_SCALES, *(keys.codes for keys in WRITTEN.values())}


def _of_expert(
    stored: str, tensors: dict[str, Tensor], expert: int, count: int, rows: int
) -> dict[str, Tensor]:
    """Its slices of a stack. ModelOpt transposes the codes and scales where the model does."""
    scales = tensors.get(BLOCK_SCALES)
    transposed = scales is not None and scales.dim() == 3 and scales.shape[1] != rows
    slices = {}
    for key, tensor in tensors.items():
        if tensor.numel() > 1 and len(tensor) != count:
            raise ValueError(f"the {key} of {stored} is {tuple(tensor.shape)}, for {count} experts")
        own = tensor if tensor.numel() == 1 and tensor.dim() < 2 else tensor[expert % len(tensor)]
        slices[key] = own.T if transposed and tensor.dim() == 3 and own.numel() > 2 else own
    return slices


def _half(tensors: dict[str, Tensor], role: str) -> dict[str, Tensor]:
    """Gate or up of a fused matrix. A global scale may be one for both, or one for each."""
    index = ("gate", "up").index(role)
    return {key: t if t.numel() == 1 else t.chunk(2)[index] for key, t in tensors.items()}


class Joined(NamedTuple):
    """How a checkpoint stores them, so that they can be taken apart and put back."""

    stored: str
    names: Mapping[str, str]  # of its tensors, by key
    forms: Mapping[str, Tensor]  # the small tensors as they were, and the large on the meta device
    experts: int | None  # how many, if they are stacked
    fused: bool
    rows: int  # of one matrix

    @staticmethod
    def forms_of(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {key: t.to("meta") if key in _LARGE else t.clone() for key, t in tensors.items()}

    def views(self, tensors: dict[str, Tensor], role: str, expert: int) -> dict[str, Tensor]:
        """One matrix's parts of `tensors`."""
        if self.experts is not None:
            rows = self.rows * (1 + self.fused)
            tensors = _of_expert(self.stored, tensors, expert, self.experts, rows)
        return _half(tensors, role) if self.fused else tensors

    def join(self, matrices: Mapping[tuple[str, int], Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """The stored tensors by name, from each role and expert's own by key."""
        tensors = {
            key: torch.empty_like(form, device="cpu") if form.is_meta else form.clone()
            for key, form in self.forms.items()
        }

        def parts() -> Iterator[tuple[str, Tensor, Tensor]]:
            for (role, expert), own in matrices.items():
                for key, view in self.views(tensors, role, expert).items():
                    if key in own:
                        yield key, view, own[key].cpu().reshape(view.shape).to(view.dtype)

        for _, view, value in parts():
            view.copy_(value)
        for key, view, value in parts():
            if key not in _LARGE and not torch.equal(view, value):
                raise ValueError(
                    f"the experts no longer agree on {self.names[key]}, which their checkpoint "
                    "stores once for several; save the model in the other convention"
                )
        return {self.names[key]: tensor for key, tensor in tensors.items()}
