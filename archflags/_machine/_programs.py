"""Find and run the toolkit's programs, which may be missing, hang or print without end."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence

from .._rules.errors import ArchError

TOOL_TIMEOUT_SECONDS = 20.0
_MAX_TOOL_OUTPUT = 1 << 20
EXE = ".exe" if os.name == "nt" else ""


def which(program: str) -> str | None:
    for folder in [""] if os.path.dirname(program) else os.get_exec_path():
        for path in (os.path.join(folder, program + EXE), os.path.join(folder, program)):
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return os.path.abspath(path)
    return None


def run_tool(command: Sequence[str], variables: Mapping[str, str] | None = None) -> tuple[int, str]:
    """The exit status and output of a quick tool, with its time and output bounded."""
    import contextlib
    import signal
    import subprocess
    import threading

    try:
        process = subprocess.Popen(
            command,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise ArchError(f"cannot run {command[0]}: {error.strerror}") from None

    def stop() -> None:
        # nvcc is often a wrapper script, whose children would keep the pipe open.
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)

    timed_out = threading.Event()

    def expire() -> None:
        timed_out.set()
        stop()

    timer = threading.Timer(TOOL_TIMEOUT_SECONDS, expire)
    with process:
        try:
            timer.start()
            assert process.stdout is not None
            output = process.stdout.read(_MAX_TOOL_OUTPUT)
            if len(output) < _MAX_TOOL_OUTPUT:
                process.wait()
        finally:
            timer.cancel()
            if process.returncode is None:
                stop()
    if timed_out.is_set():
        raise ArchError(
            f"{' '.join(command[:2])} did not finish in {TOOL_TIMEOUT_SECONDS:g} seconds. "
            "Point CUDACXX at a working nvcc."
        )
    return process.returncode, output.decode(errors="replace")
