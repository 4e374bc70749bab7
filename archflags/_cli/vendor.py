"""`archflags vendor`: copy the package and the CMake modules into a project."""

from __future__ import annotations

import argparse
import hashlib
import re
from importlib import metadata
from pathlib import Path

from .. import __version__
from .._build.generate import CMAKE_DIR, INCLUDE_DIR
from .._rules.errors import ArchError

_PACKAGE = INCLUDE_DIR.parent
_RECORD = "VENDORED.txt"
_HEADING = f"""archflags {__version__}

Written by `archflags vendor`, which also updates this folder. Do not edit the files below.

"""
# Projects ignore names such as _build/ and *.cmake.
_GITIGNORE = b"!*\n__pycache__/\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="such as third_party/archflags")


def run(args: argparse.Namespace) -> int:
    folder: Path = args.folder.expanduser()
    files, earlier = _files(), _read_record(folder)
    digests = {name: _digest(data) for name, data in files.items()}
    in_the_way = [
        name
        for name in sorted({*files, *earlier})
        if (folder / name).exists()
        and _digest((folder / name).read_bytes()) not in (digests.get(name), earlier.get(name))
    ]
    if in_the_way:
        raise ArchError(
            f"{folder} has files that were edited, or that `archflags vendor` did not write: "
            f"{', '.join(in_the_way)}. Move them away, or choose another folder."
        )
    for name in earlier.keys() - files.keys():
        (folder / name).unlink(missing_ok=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    lines = (f"{digest}  {name}\n" for name, digest in digests.items())
    (folder / _RECORD).write_bytes("".join([_HEADING, *lines]).encode())
    print(f"archflags {__version__} is in {folder}. In CMake:")
    print(f'  include("{(folder / "cmake/ArchFlags.cmake").as_posix()}")')
    return 0


def _files() -> dict[str, bytes]:
    """Laid out as in the repository, also from a wheel, which has the modules in the package."""
    files = {".gitignore": _GITIGNORE, "LICENSE": _licence()}
    for name, root in (("archflags", _PACKAGE), ("cmake", CMAKE_DIR)):
        for path in sorted(root.rglob("*")):
            elsewhere = root != CMAKE_DIR and CMAKE_DIR in path.parents
            if path.is_file() and "__pycache__" not in path.parts and not elsewhere:
                files[f"{name}/{path.relative_to(root).as_posix()}"] = path.read_bytes()
    return files


def _licence() -> bytes:
    if CMAKE_DIR.parent != _PACKAGE:
        return (_PACKAGE.parent / "LICENSE").read_bytes()
    return (metadata.distribution("archflags").read_text("licenses/LICENSE") or "").encode()


def _read_record(folder: Path) -> dict[str, str]:
    """The digest of each file of an earlier copy. No name can lead out of the folder."""
    path = folder / _RECORD
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else "archflags "
    if not text.startswith("archflags "):
        raise ArchError(f"{path} is not the record of a copy of archflags; choose another folder")
    entries = re.findall(r"(?m)^([0-9a-f]{16})  ((?:\w+/)*\.?\w[\w.]*)$", text)
    return {name: digest for digest, name in entries}


def _digest(data: bytes) -> str:
    """The same whichever line ends git checks out."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]
