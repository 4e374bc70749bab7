"""Stored pickles name this module."""

from ._format.tensor import QuantizedTensor

__all__ = ["QuantizedTensor"]
