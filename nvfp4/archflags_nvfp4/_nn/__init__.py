"""Layers, and the checkpoints that hold them."""
