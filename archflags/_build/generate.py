"""Turn a plan into what a build system needs: files to compile, their options, and headers.

CMake and setuptools both build from this, so the same list gives the same images by either.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._rules.errors import ArchError
from .._rules.fit import Needs
from .._rules.plan import Plan
from .._rules.target import Image, merge_images, shared_memory_limit
from . import prelude, table
from .link_check import Expectation

_PACKAGE = Path(__file__).resolve().parent.parent
INCLUDE_DIR = _PACKAGE / "include"
# A wheel has the CMake modules inside the package, and a source tree beside it.
CMAKE_DIR = _PACKAGE / "cmake" if (_PACKAGE / "cmake").is_dir() else _PACKAGE.parent / "cmake"


class Batch(NamedTuple):
    """Files that are compiled with the same options."""

    key: str
    files: dict[str, str]  # the file to compile -> the declared file that it stands for
    defines: list[str]
    nvcc_flags: list[str]


class Build(NamedTuple):
    batches: list[Batch]  # one for each declaration that is built
    general: Batch  # the options of CUDA sources with no declaration; it lists no files
    defines: list[str]  # for every source of the binary
    include_dirs: list[str]
    table: str | None  # a C++ source, if there are variants
    device_link_flags: list[str]
    expectations: list[Expectation]


def generate(
    plan: Plan, binary: str, folder: Path, rebuild_command: str = "", has_general: bool = False
) -> Build:
    """Write the generated files of `binary` into `folder`, touching only those that change."""
    expectations = []
    include_dirs = [INCLUDE_DIR.as_posix(), folder.as_posix()]
    # nvcc splits an -I at commas and garbles its apostrophes, but hands this form on as it is.
    awkward = [f'-Xcompiler="-I{path}"' for path in include_dirs if "," in path or "'" in path]

    def batch(key: str, label: str, needs: Needs, images: tuple[Image, ...], units: int) -> Batch:
        write_if_changed(folder / f"{key}.h", prelude.prelude(key, label, needs, images))
        names = [image.name for image in images]
        expectations.append(Expectation(f"{prelude.MARK}{key}.", label, names, units))
        defines = [f"ARCHFLAGS_MAX_SHARED_MEMORY={shared_memory_limit(images)}"]
        return Batch(key, {}, defines, [*_flags(images), *awkward, f"--pre-include={key}.h"])

    write_if_changed(folder / prelude.FEATURES_HEADER, prelude.features_header(plan))
    general = batch(table.identifier(binary), "general code", Needs(), plan.arch_list.images, 0)
    batches: list[Batch] = []
    compiled: set[str] = set()
    for group in plan.built:
        source = group.source
        # A variant's key is its namespace. Other keys do not depend on the order of declaration.
        key = table.variant_namespace(binary, group)
        if not source.op:
            key = table.identifier(binary, str(source), *source.paths, repr(group.needs))
        if any(key == earlier.key for earlier in batches):
            continue
        units = sum(path.endswith(".cu") for path in source.paths)
        made = batch(key, str(source), group.needs, group.fit.images, units)
        if source.op:
            made.defines.append(f"ARCHFLAGS_NAMESPACE={key}")
        for index, path in enumerate(source.paths):
            again = os.path.abspath(path) in compiled
            made.files[_forward(path, folder / key / str(index)) if again else path] = path
            compiled.add(os.path.abspath(path))
        batches.append(made)

    defines = [f"{macro}=1" for macro in plan.defines]
    table_file = None
    if plan.rows:
        defines.append(f"ARCHFLAGS_DETAIL_TABLE={table.identifier(binary)}")
        table_file = folder / "archflags_table.cpp"
        command = rebuild_command or table.DEFAULT_REBUILD_COMMAND
        write_if_changed(table_file, table.table_source(plan, binary, command))
    linked = [image for group in plan.built for image in group.fit.images]
    linked += plan.arch_list.images if has_general else ()
    return Build(
        batches,
        general,
        defines,
        include_dirs,
        table_file.as_posix() if table_file else None,
        _flags(merge_images(linked) or plan.arch_list.images),
        expectations,
    )


def write_if_changed(path: Path, text: str) -> None:
    """Keep the time of an unchanged file, and never leave half of one after an interruption."""
    data = text.encode(errors="surrogateescape")
    if path.is_file() and path.read_bytes() == data:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def _flags(images: Sequence[Image]) -> list[str]:
    return [image.flag for image in images]


def _forward(path: str, folder: Path) -> str:
    """A second translation unit for a file: build systems compile each path once per binary."""
    real = Path(os.path.abspath(path))
    if any(character in real.as_posix() for character in '"\r\n'):
        raise ArchError(f"{path} is declared twice, and #include cannot spell its path; rename it")
    stand_in = folder / real.name
    write_if_changed(stand_in, f'{table.HEADER}#include "{real.as_posix()}"\n')
    return stand_in.as_posix()
