"""Answer the requests of cmake/ArchFlags.cmake, and run the steps that it adds to a build.

Everything here imports only the standard library, so a vendored copy runs on any Python from 3.10.
A step runs for each object or link, so it imports no more than it needs.
"""

from __future__ import annotations

import sys

from ..._rules.errors import ArchError


def main() -> int:
    command, *arguments = sys.argv[1:]
    try:
        if command == "compile":
            return _compile(*arguments)
        if command in ("check", "link", "device_link"):
            from . import steps

            return int(getattr(steps, command)(*arguments))
        _answer(command, *arguments)
    except (ArchError, OSError) as error:
        print(f"archflags: error: {error}", file=sys.stderr)
        return 2
    return 0


def _compile(manifest: str, *command: str) -> int:
    """Run a compiler. With a manifest other than "-", check the object at once."""
    from ..._build.isolate import launch

    status = launch(command)
    if status == 0 and manifest != "-" and "-o" in command:
        from pathlib import Path

        from ..._build.check import check_object

        check_object(Path(manifest), Path(command[command.index("-o") + 1]))
    return status


def _answer(command: str, path: str) -> None:
    import json

    from . import finish, queries, variable
    from .script import Script

    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        request = json.load(file, strict=False)  # CMake cannot escape every control character
    answers = {
        "finish": finish.answer,
        "flags": queries.flags,
        "hold": variable.hold,
        "images": queries.images,
    }
    script = Script()
    answers[command](request, script)
    print(script)
