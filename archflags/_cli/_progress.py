"""A line on stderr that says what long work is doing."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator

from .._binary import Unit
from ._output import printable

# A terminal's line is rewritten. A log gets a new one, and so gets it seldom.
TERMINAL_SECONDS, LOG_SECONDS = 0.5, 10.0


def with_progress(units: Iterable[Unit]) -> Iterator[Unit]:
    is_terminal = sys.stderr.isatty()
    interval = TERMINAL_SECONDS if is_terminal else LOG_SECONDS
    due, is_shown = time.monotonic() + interval, False
    try:
        for count, unit in enumerate(units, 1):
            if time.monotonic() >= due:
                name = printable(os.path.basename(unit.file))[:36]
                line = f"archflags: reading {name}, translation unit {count:,}"
                sys.stderr.write(f"\r{line:<79}" if is_terminal else f"{line}\n")
                sys.stderr.flush()
                due, is_shown = time.monotonic() + interval, True
            yield unit
    finally:
        if is_terminal and is_shown:
            sys.stderr.write(f"\r{'':79}\r")
