"""load_model, on transformers' own way of loading a quantized model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.quantizers import auto
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._arguments import flag
from .._ops.matmul_problems import HALF_TYPES
from . import configs, files
from .layers import Loader, convention_of
from .names import ORIGIN, Origin

_METHOD = "archflags-nvfp4"


class Settings(QuantizationConfigMixin):
    """A checkpoint's `quantization_config`, as it is. The tensors say which layers are NVFP4."""

    def __init__(self, **settings: Any) -> None:
        vars(self).update(settings)


class Quantizer(HfQuantizer):
    requires_calibration = True  # it only loads

    def _process_model_before_weight_loading(self, model: Any, **loading: Any) -> None:
        paths = loading["checkpoint_files"]
        self._loader = Loader(paths, getattr(self.quantization_config, "quantize_input", None))
        self._documents = configs.read(Path(paths[0]).parent)
        self._loader.clear(model)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        loader = vars(self).pop("_loader")
        loader.fill(model)
        origin = Origin(
            loader.names,
            loader.unused,
            loader.convention,
            self._documents,
            loader.joined,
            loader.spare,
        )
        setattr(model, ORIGIN, origin)
        return model

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return False  # save_model does that

    @property
    def is_trainable(self) -> bool:
        return True  # with adapters

    @property
    def is_compileable(self) -> bool:
        return True  # or generate() would stay eager with a static cache


# compressed-tensors' name is transformers' own, and ModelOpt may have claimed its own by now.
for _name in _METHOD, "modelopt":
    if _name not in auto.AUTO_QUANTIZER_MAPPING:
        auto.register_quantization_config(_name)(Settings)
        auto.register_quantizer(_name)(Quantizer)


def read_config(folder: Path) -> tuple[Any, Any]:
    """A model's config, and its class."""
    if not (folder / files.CONFIG).exists():
        raise FileNotFoundError(f"{folder} has no {files.CONFIG}, so it is no whole model")
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    name = (config.architectures or [""])[0]
    if not hasattr(transformers, name):
        raise ValueError(
            f"transformers {transformers.__version__} has no model class {name!r}, which "
            f"{folder / files.CONFIG} names in its architectures; upgrade transformers"
        )
    return config, getattr(transformers, name)


def check_fit(
    missing: Iterable[str],
    misshapen: Iterable[tuple[str, Sequence[int], Sequence[int]]],
    left_over: Iterable[str] = (),
    fix: str = "",
) -> None:
    problems = [f"{key} is missing" for key in sorted(missing)]
    problems += [f"{key} is left over" for key in sorted(left_over)]
    problems += [
        f"{key} is {tuple(stored)}, and the model's config asks for {tuple(wanted)}"
        for key, stored, wanted in sorted(misshapen)
    ]
    if problems:
        more = f"; and {len(problems) - 8} more" if problems[8:] else ""
        raise ValueError(
            f"the checkpoint does not fit its model: {'; '.join(problems[:8])}{more}{fix}"
        )


def load_model(
    folder_or_hub_id: str | os.PathLike[str],
    device: str | int | torch.device | None = None,
    dtype: torch.dtype | None = None,
    quantize_input: bool | None = None,
) -> Any:
    """The transformers model of an NVFP4 checkpoint, with `Linear` and `Experts` in place.

    Args:
        device: by default the current GPU, or else the CPU. "auto" spreads it over the GPUs.
        dtype: of all that is not quantized; by default the config's if it has 16 bits, else bf16.
        quantize_input: by default as the checkpoint was calibrated on a GPU with FP4 tensor cores,
            and false elsewhere.
    """
    if dtype is not None and dtype not in (*HALF_TYPES, torch.float32):
        raise ValueError(f"dtype is {dtype!r}; use torch.bfloat16, torch.float16 or torch.float32")
    folder = files.find(folder_or_hub_id)
    config, kind = read_config(folder)
    convention_of(files.Shards(files.weight_files(folder)), folder_or_hub_id)
    wish = None if quantize_input is None else flag("quantize_input", quantize_input)
    config.quantization_config = {"quant_method": _METHOD, "quantize_input": wish}
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device != "auto":
        device = torch.empty(0, device=device).device
    model, info = kind.from_pretrained(
        folder,
        config=config,
        dtype=dtype or (config.dtype if config.dtype in HALF_TYPES else torch.bfloat16),
        device_map=None if device == torch.device("cpu") else device,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that the error below can name them
    )
    check_fit(info["missing_keys"], info["mismatched_keys"], info["unexpected_keys"])
    if not Path(folder_or_hub_id).expanduser().is_dir():  # an adapter records its base by this
        model.name_or_path = model.config.name_or_path = folder_or_hub_id
    return model
