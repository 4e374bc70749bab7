"""python -m archflags_nvfp4 selftest: check every row of the table on this machine's GPU."""

from __future__ import annotations

import argparse
import functools
import os
import shlex
import sys
from collections.abc import Iterable, Sequence

from .isolation import FAILED, PASSED, Outcome, Row, check_apart
from .setting import REBUILD, NotReadyError, add_arguments, begin, listed_names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m archflags_nvfp4 selftest",
        description="Confirm each row of the table against the driver, and compare each variant "
        "that loads with the reference. The report is made to be pasted into a bug.",
    )
    add_arguments(parser)
    add = parser.add_argument
    add("--timeout", type=float, default=120, metavar="S", help="seconds for a case (default 120)")
    return parser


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
        kept = listed_names(os.environ.get("ARCHFLAGS_DISABLE", ""))
        setting = ",".join(dict.fromkeys([*kept, *map(str, failed)]))
        print("Please report this. Until it is fixed, switch off what failed:")
        print(f"  export ARCHFLAGS_DISABLE={shlex.quote(setting)}")
    elif not passed:
        print(f"None of these rows loads on {gpu}, so nothing ran. To build for this GPU:")
        print(f"  {REBUILD}")
    return 0 if passed and not failed else 1


def main(args: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(args)
    if not 0 < options.timeout <= 86400:
        parser.error("--timeout takes a number of seconds above 0, and at most a day")
    try:
        gpu, images, chosen = begin(parser, options)
    except NotReadyError as error:
        print(f"Nothing was tested: {error}.", file=sys.stderr)
        return 1
    from .rows import check_row  # it needs torch

    check = functools.partial(check_row, options.device, gpu.capability)
    return _report(check_apart(check, chosen, options.timeout), images, gpu.capability)
