"""The `archflags` command. Each subcommand is a module with `add_arguments` and `run`.

Exit status: 0 done or yes, 1 the answer is no, 2 bad input.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence

from .. import __version__
from .._rules.errors import ArchError, NotServedError

_COMMANDS = {
    "flags": "print the nvcc flags for an arch list",
    "explain": "show how a list is read, and what each GPU gets from it",
    "suggest": "find the shortest list for some GPUs",
    "inspect": "list the GPU code in a binary, wheel, folder or package",
    "doctor": "check the toolkit, driver, GPUs, torch and arch variables against each other",
    "plan": "write the flags and generated files of a binary, for any build system",
    "isolate": "make each launch of some objects reach their own images",
    "check": "prove that a build made from a plan holds what the plan says",
    "vendor": "copy archflags into a project, which then needs no build requirement",
    "cmake-dir": "print the folder of the CMake modules",
}


def main(argv: Sequence[str] | None = None) -> int:
    # A closed stream is None, and with that `print` would mix the notices into the result.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    args = _parse(list(sys.argv[1:] if argv is None else argv))
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except ArchError as error:
        print(f"archflags: error: {error}", file=sys.stderr)
        return 1 if isinstance(error, NotServedError) else 2
    except OSError as error:
        # What could not be written is dropped, or the flush at exit would complain again.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader has left, as `head` does
            return 141
        print(f"archflags: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _parse(arguments: list[str]) -> argparse.Namespace:
    if arguments and (name := arguments[0]) in _COMMANDS:
        # Only the chosen command is set up: start-up is most of the time that a command takes.
        command = argparse.ArgumentParser(
            prog=f"archflags {name}",
            description=_COMMANDS[name],
            # Asking for the terminal's width would import shutil, and with it three compressors.
            formatter_class=lambda prog: argparse.HelpFormatter(prog, width=78),
        )
        module = importlib.import_module(f".{name.replace('-', '_')}", __name__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
        # Options may stand between the words of a list. In some Pythons, parsing them so loses the
        # "--" that protects a word with a leading dash.
        parse = command.parse_args if "--" in arguments else command.parse_intermixed_args
        return parse(arguments[1:])
    parser = argparse.ArgumentParser(
        prog="archflags", description="Turn CUDA arch lists into nvcc flags, and check the result."
    )
    parser.add_argument("--version", action="version", version=f"archflags {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(arguments)  # answers --help and --version, and refuses most of the rest
    parser.error("the command must come first")
