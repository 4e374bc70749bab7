"""How a module keeps a launcher from one eager call to the next."""

from __future__ import annotations

from typing import Any

import torch

from .._ops.calls import is_aligned


class Eager(torch.nn.Module):
    """Set `_kept` to None when a buffer gets another meaning. Never copy or store it."""

    _kept: tuple[list[int], Any] | None = None

    def _new_launcher(self) -> Any:
        """For `aligned` buffers on one GPU. None if they are not all that the kernels need."""
        raise NotImplementedError

    def _launcher(self) -> Any:
        """It goes by the buffers' addresses, since anyone may replace one or its memory."""
        addresses = [each.data_ptr() for each in self._buffers.values() if each is not None]
        kept = self._kept
        if kept is None or kept[0] != addresses:
            kept = self._kept = addresses, self._new_launcher() if self._is_ready() else None
        return kept[1]

    def _is_ready(self) -> bool:
        buffers = list(self.buffers(recurse=False))
        on_one_gpu = all(each.is_cuda and each.device == buffers[0].device for each in buffers)
        return on_one_gpu and all(each.numel() == 1 or is_aligned(each) for each in buffers)
