"""Turn a plan into what a build system needs: files to compile, their options, and headers.

CMake and setuptools both build from this, so the same list gives the same images by either.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._rules.declaration import Needs
from .._rules.errors import ArchError
from .._rules.plan import Group, Plan
from .._rules.target import Image, merge_images, shared_memory_limit
from . import device_link, prelude, table
from .inputs import gpus_served
from .launchers import SECTION_FLAGS
from .manifest import Expectation, LeftOut, Manifest

MANIFEST = "manifest.json"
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
    images: tuple[Image, ...]


class Build(NamedTuple):
    batches: list[Batch]  # one for each declaration that is built
    general: Batch  # the options of CUDA sources with no declaration; it lists no files
    defines: list[str]  # for every source of the binary
    include_dirs: list[str]
    table: str | None  # a C++ source, if there are variants
    device_link_flags: list[str]
    manifest: Path  # for the check after linking
    warnings: list[str]


def generate(
    plan: Plan,
    binary: str,
    folder: Path,
    rebuild_command: str = "",
    has_general: bool = False,
    relocatable: bool = False,
    linked_with: Iterable[Sequence[Image]] = (),
    general_units: int = 0,
) -> Build:
    """Write the generated files of `binary` into `folder`, touching only those that change.

    With `relocatable` its sources are device-linked, together with other binaries' sources that
    have the images in `linked_with`. The check wants at least `general_units` general objects.
    """
    listed = plan.arch_list.images
    together = [*(group.fit.images for group in plan.built), *[listed] * has_general, *linked_with]
    include_dirs = [INCLUDE_DIR.as_posix(), folder.as_posix()]
    # nvcc splits an -I at commas and garbles its apostrophes, but hands this form on as it is.
    awkward = [f'-Xcompiler="-I{path}"' for path in include_dirs if "," in path or "'" in path]
    expectations: dict[str, Expectation] = {}
    warnings = []

    def loadable(images: tuple[Image, ...]) -> tuple[Image, ...]:
        return device_link.loadable(images, together) if relocatable else images

    def batch(key: str, group: Group | None) -> Batch:
        source = group.source if group else None
        label = str(source or "general code")
        needs, images = (group.needs, group.fit.images) if group else (Needs(), listed)
        write_if_changed(folder / f"{key}.h", prelude.prelude(key, label, needs, images))
        usable = loadable(images) if group or has_general else images
        if lost := gpus_served(images) - gpus_served(usable):
            warnings.append(device_link.describe_loss(f"{label} of {binary}", lost))
        expectations[key] = Expectation(
            mark=f"{prelude.MARK}{key}.",
            label=label,
            images=_names(images),
            units=sum(path.endswith(".cu") for path in source.paths) if source else general_units,
            kind="general" if source is None else "row" if source.op else "declared",
            loadable=_names(usable),
            allow_stubs=list(source.allow_stubs) if source else [],
        )
        defines = [f"ARCHFLAGS_MAX_SHARED_MEMORY={shared_memory_limit(images)}"]
        flags = [*_flags(images), *SECTION_FLAGS, *awkward, f"--pre-include={key}.h"]
        return Batch(key, {}, defines, flags, images)

    write_if_changed(folder / prelude.FEATURES_HEADER, prelude.features_header(plan))
    general = batch(table.identifier(binary), None)
    batches: list[Batch] = []
    compiled: set[str] = set()
    for group in plan.built:
        source = group.source
        # A variant's key is its namespace. Other keys do not depend on the order of declaration.
        key = table.variant_namespace(binary, group)
        if not source.op:
            key = table.identifier(binary, str(source), *source.paths, repr(group.needs))
        if key in expectations:
            continue
        made = batch(key, group)
        if source.op:
            made.defines.append(f"ARCHFLAGS_NAMESPACE={key}")
        for index, path in enumerate(source.paths):
            again = os.path.abspath(path) in compiled
            made.files[_forward(path, folder / key / str(index)) if again else path] = path
            compiled.add(os.path.abspath(path))
        batches.append(made)

    defines = [macro if "=" in macro else f"{macro}=1" for macro in plan.defines]
    table_file = None
    if plan.rows:
        defines.append(f"ARCHFLAGS_DETAIL_TABLE={table.identifier(binary)}")
        table_file = folder / "archflags_table.cpp"
        command = rebuild_command or table.DEFAULT_REBUILD_COMMAND
        rows = [
            row._replace(fit=row.fit._replace(images=loadable(row.fit.images))) for row in plan.rows
        ]
        write_if_changed(table_file, table.table_source(plan, rows, binary, command))
    linked = merge_images(image for images in together for image in images) or listed
    manifest = Manifest([*expectations.values()], _left_out(plan), _names(listed), _names(linked))
    write_if_changed(folder / MANIFEST, manifest.dumps())
    return Build(
        batches,
        general,
        defines,
        include_dirs,
        table_file.as_posix() if table_file else None,
        _flags(linked),
        folder / MANIFEST,
        warnings,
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


def _left_out(plan: Plan) -> list[LeftOut]:
    return [
        LeftOut(
            str(source),
            [os.path.abspath(path) for path in source.paths],
            [macro.partition("=")[0] for macro in source.defines],
            fit.reason,
        )
        for source, _, fit in plan.groups
        if not fit.images
    ]


def _names(images: Sequence[Image]) -> list[str]:
    return [image.name for image in images]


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
