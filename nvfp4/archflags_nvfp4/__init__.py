"""NVFP4 quantization and matmul on torch tensors.

The ops are imported on first use, so that `table` and the paths for C users need no torch.
"""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING

from . import _models
from ._abi.library import NoVariantError, cmake_dir, get_include, get_library
from ._abi.table import table

if TYPE_CHECKING:
    from ._format.tensor import QuantizedTensor
    from ._models.convert import quantize_model
    from ._models.load import load_model
    from ._models.save import save_model
    from ._nn.checkpoint import CheckpointLayer, read_checkpoint, read_layer, write_layer
    from ._nn.experts import Experts
    from ._nn.linear import Linear
    from ._ops.matmul import gemm, grouped_gemm, grouped_linear, linear
    from ._ops.quantize import dequantize, quantize, quantize_both, split_quantize
    from ._ops.which import which

__all__ = [
    "CheckpointLayer",
    "Experts",
    "Linear",
    "NoVariantError",
    "QuantizedTensor",
    "cmake_dir",
    "dequantize",
    "gemm",
    "get_include",
    "get_library",
    "grouped_gemm",
    "grouped_linear",
    "linear",
    "load_model",
    "quantize",
    "quantize_both",
    "quantize_model",
    "read_checkpoint",
    "read_layer",
    "save_model",
    "split_quantize",
    "table",
    "which",
    "write_layer",
]

_NEED_TORCH = {
    "_models.convert": ("quantize_model",),
    "_models.load": ("load_model",),
    "_models.save": ("save_model",),
    "_nn.checkpoint": ("CheckpointLayer", "read_checkpoint", "read_layer", "write_layer"),
    "_nn.experts": ("Experts",),
    "_nn.linear": ("Linear",),
    "_ops.matmul": ("gemm", "grouped_gemm", "grouped_linear", "linear"),
    "_ops.quantize": ("dequantize", "quantize", "quantize_both", "split_quantize"),
    "_ops.which": ("which",),
    "_format.tensor": ("QuantizedTensor",),
}


def _import_on_first_use(name: str) -> object:
    for module, names in _NEED_TORCH.items():
        if name in names:
            if importlib.util.find_spec("torch") is None:
                raise ImportError(f"{__name__}.{name} needs torch; run `pip install torch`")
            if module in ("_models.load", "_models.save"):
                _models.require_extra(name)
            globals()[name] = getattr(importlib.import_module(f".{module}", __name__), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # a visible __getattr__ would make type checkers accept every misspelling
    __getattr__ = _import_on_first_use


def __dir__() -> list[str]:
    return __all__
