"""How selftest and benchmark begin: they find the GPU and the rows, and say what they run on."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import platform
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._abi.table import table
from .driver import Gpu, NoGpuError, visible_gpus
from .isolation import Row

REBUILD = (
    "TORCH_CUDA_ARCH_LIST=native pip install --no-cache-dir --force-reinstall --no-deps ./nvfp4"
)


class NotReadyError(Exception):
    """This machine can run no row. Its text says what is missing."""


class Setting(NamedTuple):
    gpu: Gpu
    images: dict[Row, str]  # of every row
    chosen: list[Row]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rows", nargs="*", metavar="NAME", help="only this op, variant or op:variant")
    add("--device", type=int, default=0, metavar="N", help="the CUDA device (default 0)")


def listed_names(text: str) -> list[str]:
    """The entries of a list that is written as for ARCHFLAGS_DISABLE."""
    text = re.sub(r"\s*:\s*", ":", unicodedata.normalize("NFKC", text).lower())
    return re.findall(r"[\w:.-]+", text)


def _choose(rows: list[Row], arguments: Sequence[str]) -> list[Row]:
    names = set(listed_names(" ".join(arguments)))
    if unknown := names - {name for row in rows for name in (*row, str(row))}:
        known = " ".join(map(str, rows))
        raise ValueError(f"the table has no {', '.join(sorted(unknown))}; its rows are {known}")
    return [row for row in rows if not names or names & {*row, str(row)}]


def _obstacle(content: dict[str, Any], gpu: Gpu) -> str | None:
    """What would fail every row alike, and be no fault of any."""
    if int(gpu.driver.split(".")[0]) < int(content["cuda"].split(".")[0]):
        return (
            f"the library was built with CUDA {content['cuda']}, and this driver runs only "
            f"{gpu.driver}; update the driver, or rebuild with an older toolkit"
        )
    if importlib.util.find_spec("torch") is None:
        return "this command needs torch; run `pip install torch`"
    import torch

    if not torch.cuda.is_available():
        return f"torch {torch.__version__} cannot use this GPU; install one for CUDA {gpu.driver}"
    return None


def _version(distribution: str) -> str:
    try:
        return f"{distribution} {importlib.metadata.version(distribution)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{distribution} (not installed)"


def _print_setting(content: dict[str, Any], device: int, gpu: Gpu) -> None:
    print(
        f"{_version('archflags-nvfp4')}, built for {content['arch_list']} with CUDA "
        f"{content['cuda']}\n"
        f"GPU {device}: {gpu.name}, capability {gpu.capability}, {gpu.multiprocessors} SMs, "
        f"driver for CUDA {gpu.driver}\n"
        f"{_version('torch')}, Python {platform.python_version()}, {platform.system()} "
        f"{platform.machine()}\n",
        flush=True,
    )


def begin(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Setting:
    """Print the head of the report. Exits with status 2 for a bad argument or no library."""
    try:
        gpus = visible_gpus()
    except NoGpuError as error:
        raise NotReadyError(f"there is no GPU ({error})") from None
    if not 0 <= options.device < len(gpus):
        parser.error(f"--device takes 0 to {len(gpus) - 1} on this machine")
    try:
        content = table()
        images = {Row(k["op"], k["variant"]): " ".join(k["images"]) for k in content["kernels"]}
        chosen = _choose(list(images), options.rows)
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")

    gpu = gpus[options.device]
    _print_setting(content, options.device, gpu)
    if reason := _obstacle(content, gpu):
        raise NotReadyError(reason)
    return Setting(gpu, images, chosen)
