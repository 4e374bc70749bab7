"""Stored pickles name this module."""

from ._nn.checkpoint import CheckpointLayer

__all__ = ["CheckpointLayer"]
