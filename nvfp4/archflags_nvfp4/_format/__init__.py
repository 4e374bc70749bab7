"""NVFP4 itself: its constants, layouts, tensor class, and the references that a CPU runs."""
