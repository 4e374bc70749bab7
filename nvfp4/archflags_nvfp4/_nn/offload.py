"""accelerate's offloading.

Its hook finds a module's tensors in the state dict by their attributes' names and shapes. A
layer's `weight` is not the shape of its codes, so the layer fetches its own from the hook's store.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

HOOK = "_hf_hook"  # the attribute that accelerate sets on a module, and deletes


class Offloaded(Mapping[str, Tensor]):
    """A layer's tensors by key, each read from the CPU or the disk when it is asked for."""

    def __init__(self, store: Mapping[str, Tensor], keys: Iterable[str]) -> None:
        self._store, self._keys = store, tuple(keys)

    def __getitem__(self, key: str) -> Tensor:
        return self._store[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def offloaded_by(hook: Any, keys: Iterable[str]) -> Offloaded | None:
    """The tensors, if the hook, or one of a sequence, offloads and has them all."""
    for each in getattr(hook, "hooks", [hook]):
        if getattr(each, "offload", False) and all(key in each.weights_map for key in keys):
            return Offloaded(each.weights_map, keys)
    return None
