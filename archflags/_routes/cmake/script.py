"""CMake's language: the values of a request, and the commands of an answer."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

_FALSE = ("", "0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND")


def is_true(value: str) -> bool:
    return value.upper() not in _FALSE and not value.endswith("-NOTFOUND")


def split(value: str) -> list[str]:
    """The items of a list. A list that was quoted in a call counts as its items."""
    return [item for item in re.split(r"\\?;", value) if item]


def literal(text: str) -> str:
    """Text that stays as it is in a generator expression."""
    return text.translate({ord(">"): "$<ANGLE-R>", ord(","): "$<COMMA>"})


class Script:
    """Commands whose arguments are all in brackets, so no text of the user's becomes code."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def call(self, command: str, *arguments: str) -> None:
        self._lines.append(f"{command}({' '.join(map(_bracket, arguments))})")

    def set(self, name: str, items: Iterable[str]) -> None:
        """A variable of the function that asked."""
        self.call("set", name, ";".join(items), "PARENT_SCOPE")

    def set_property(self, target: str, name: str, *values: str) -> None:
        self.call("set_property", "TARGET", target, "PROPERTY", name, *values)

    def say(self, text: str, mode: str = "STATUS", topic: str = "") -> None:
        """With a topic, the text is not repeated until something else was said on it."""
        if topic:
            self.call("_archflags_say", topic, mode, text)
        else:
            self.call("message", mode, f"archflags: {text}")


def _bracket(text: str) -> str:
    equals = "="
    while f"]{equals}" in text:
        equals += "="
    return f"[{equals}[\n{text}]{equals}]"  # CMake drops a first newline
