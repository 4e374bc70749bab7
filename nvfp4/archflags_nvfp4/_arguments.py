"""Checks of plain Python arguments, made before the dispatcher reports them in its own terms."""

from __future__ import annotations

import operator
from typing import Literal

import torch

InputMode = bool | Literal["fp8"]  # what a linear layer rounds its input to: nothing, NVFP4 or FP8


def check_tensor(name: str, value: object, optional: bool = False) -> None:
    if not isinstance(value, torch.Tensor) and not (optional and value is None):
        raise TypeError(
            f"{name} is a {type(value).__name__}; "
            f"pass a torch.Tensor{' or None' if optional else ''}"
        )


def check_variant(variant: object) -> None:
    if variant is not None and not isinstance(variant, str):
        raise TypeError(f"variant is {variant!r}; pass a name such as 'portable', or None")


def flag(name: str, value: object) -> bool:
    """numpy's booleans, 0, 1 and None count too. Text does not: "false" would be true."""
    if value not in (False, True, None):
        raise TypeError(f"{name} is {value!r}; use True or False")
    return bool(value)


def input_mode(value: object) -> InputMode:
    if not isinstance(value, str):
        return flag("quantize_input", value)
    if value.strip().lower() != "fp8":
        raise TypeError(f"quantize_input is {value!r}; use True or False, or 'fp8'")
    return "fp8"


def integer(name: str, value: int) -> int:
    if isinstance(value, int):  # operator.index would pin a compiled graph to this value
        return value
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}; it must be an integer")
    return operator.index(value)
