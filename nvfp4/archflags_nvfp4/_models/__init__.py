"""Whole models: load, quantize and save. Only `convert` works without transformers."""

from __future__ import annotations

import importlib.util


def require_extra(user: str) -> None:
    for package in "torch", "transformers", "accelerate":
        if importlib.util.find_spec(package) is None:
            raise ImportError(
                f"{user} needs {package}; run `pip install torch transformers accelerate`, or "
                "install archflags-nvfp4 with its extra [models]"
            )
