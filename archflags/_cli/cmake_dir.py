"""`archflags cmake-dir`: the folder for CMAKE_MODULE_PATH, CMAKE_PREFIX_PATH or archflags_DIR."""

from __future__ import annotations

import argparse

from .._build.generate import CMAKE_DIR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    print(CMAKE_DIR.as_posix())
    return 0
