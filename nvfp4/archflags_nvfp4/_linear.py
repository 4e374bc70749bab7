"""Stored pickles name this module."""

from ._nn.linear import Linear

__all__ = ["Linear"]
