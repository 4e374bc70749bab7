"""python -m archflags_nvfp4 selftest: check every row of the table on this machine's GPU."""

from __future__ import annotations

import argparse
import functools
import importlib.metadata
import importlib.util
import os
import platform
import re
import shlex
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from .._abi.table import table
from .driver import Gpu, NoGpuError, visible_gpus
from .isolation import FAILED, PASSED, Outcome, Row, check_apart

_REBUILD = (
    "TORCH_CUDA_ARCH_LIST=native pip install --no-cache-dir --force-reinstall --no-deps ./nvfp4"
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m archflags_nvfp4 selftest",
        description="Confirm each row of the table against the driver, and compare each variant "
        "that loads with the reference. The report is made to be pasted into a bug.",
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="NAME", help="check only this op, variant or op:variant")
    add("--device", type=int, default=0, metavar="N", help="the CUDA device (default 0)")
    add("--timeout", type=float, default=120, metavar="S", help="seconds for a case (default 120)")
    return parser


def _names(text: str) -> list[str]:
    """The entries of a list that is written as for ARCHFLAGS_DISABLE."""
    text = re.sub(r"\s*:\s*", ":", unicodedata.normalize("NFKC", text).lower())
    return re.findall(r"[\w:.-]+", text)


def _choose(rows: list[Row], arguments: Sequence[str]) -> list[Row]:
    names = set(_names(" ".join(arguments)))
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
        return "selftest needs torch; run `pip install torch`"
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


def _report(results: Iterable[tuple[Row, Outcome]], images: dict[Row, str], gpu: str) -> int:
    """Print each result as it arrives, then the verdict. Returns the exit status."""
    name_width = max((len(str(row)) for row in images), default=0)
    images_width = max(map(len, images.values()), default=0)
    passed, failed = [], []
    for row, (status, detail) in results:
        print(
            f"{status:6}  {row!s:{name_width}}  {images[row]:{images_width}}  {detail}", flush=True
        )
        if status == PASSED:
            passed.append(row)
        elif status == FAILED:
            failed.append(row)

    print(f"\n{len(passed)} passed, {len(failed)} failed.")
    if failed:
        kept = _names(os.environ.get("ARCHFLAGS_DISABLE", ""))
        setting = ",".join(dict.fromkeys([*kept, *map(str, failed)]))
        print("Please report this. Until it is fixed, switch off what failed:")
        print(f"  export ARCHFLAGS_DISABLE={shlex.quote(setting)}")
    elif not passed:
        print(f"None of these rows loads on {gpu}, so nothing ran. To build for this GPU:")
        print(f"  {_REBUILD}")
    return 0 if passed and not failed else 1


def _untested(reason: str) -> int:
    print(f"Nothing was tested: {reason}.", file=sys.stderr)
    return 1


def main(args: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(args)
    if not 0 < options.timeout <= 86400:
        parser.error("--timeout takes a number of seconds above 0, and at most a day")
    try:
        gpus = visible_gpus()
    except NoGpuError as error:
        return _untested(f"there is no GPU ({error})")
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
        return _untested(reason)
    from .rows import check_row  # it needs torch

    check = functools.partial(check_row, options.device, gpu.capability)
    return _report(check_apart(check, chosen, options.timeout), images, gpu.capability)
