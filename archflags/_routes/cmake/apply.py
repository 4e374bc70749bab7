"""Write the commands that give a target its plan.

Sources stay in the user's own target, so they inherit all of its settings, whenever those are made.
Only the architecture flags are per source.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ..._build.generate import Batch, Build, generate
from ..._build.launchers import SECTION_FLAGS
from ..._rules.plan import Plan
from ..._rules.target import Image
from .project import Target, absolute
from .script import Script, is_true, literal


class Wiring:
    def __init__(self, script: Script, python: list[str], generator: str) -> None:
        self._script, self._python = script, python
        self._has_launchers = "Ninja" in generator or "Make" in generator
        self._builds: dict[Target, Build] = {}

    def apply_list(self, target: Target, architectures: str, isolate: bool) -> None:
        self._script.set_property(target.name, "CUDA_ARCHITECTURES", architectures)
        if isolate and target.cuda_files:
            self._wrap_compiles(target, "-")
            options = (f"$<$<COMPILE_LANGUAGE:CUDA>:{flag}>" for flag in SECTION_FLAGS)
            self._append(target, "COMPILE_OPTIONS", *options)

    def apply_plan(
        self, target: Target, plan: Plan, linked_with: Sequence[Sequence[Image]]
    ) -> None:
        """`linked_with` are the images of other targets' sources in its device link."""
        script, name = self._script, target.name
        general = target.general_files
        folder = Path(target["folder"])
        command = target["ARCHFLAGS_REBUILD_COMMAND"]
        build = self._builds[target] = generate(
            plan, name, folder, command, bool(general), target.is_relocatable, linked_with
        )
        if plan.groups:
            script.say("\n".join([f"plan for {name}", *plan.describe()]))
        for warning in build.warnings:
            script.say(warning, "WARNING")

        script.set_property(name, "CUDA_ARCHITECTURES", "OFF")
        self._unlist_declared_files(target)
        self._add_interface(target, build)
        if target.links_device_code:
            self._set_device_link(target, build.device_link_flags)
        # An object library has no link to check it after.
        self._wrap_compiles(target, build.manifest.as_posix() if target.type == "OBJECT" else "-")
        if build.table:
            script.call("target_sources", name, "PRIVATE", build.table)
            # target_compile_features would need the languages in the top directory.
            self._append(target, "COMPILE_FEATURES", "cuda_std_17")
            if is_true(target["directory_CMAKE_CXX_COMPILER_LOADED"]):
                self._append(target, "COMPILE_FEATURES", "cxx_std_17")
            else:
                self._set_on_files(target, [build.table], "PROPERTY", "LANGUAGE", "CUDA")
                general = [*general, build.table]
        self._set_options(target, general, build.general)
        for batch in build.batches:
            for file, declared in batch.files.items():
                if file != declared:
                    script.call("_archflags_copy_source_properties", name, declared, file)
            script.call("target_sources", name, "PRIVATE", *batch.files)
            self._set_options(target, list(batch.files), batch)
        self._append(
            target, "LINK_DEPENDS", build.manifest.as_posix()
        )  # so that it is checked again
        self._add_check(target, plan)

    def connect_libraries(self, target: Target) -> None:
        """For any target, once every plan is applied: what it needs of the planned libraries."""
        planned = [each for each in target.libraries if each in self._builds]
        if target.type == "INTERFACE":
            return
        for library in planned:
            if library.type == "OBJECT" and target not in library.dependencies:
                self._script.call("add_dependencies", target.name, _check_target(library))
        # A source can name only one table.
        tables = [each for each in (target, *planned) if each in self._builds]
        tables = [each for each in tables if self._builds[each].table]
        if len(tables) == 1 and tables[0] is not target:
            self._add_interface(target, self._builds[tables[0]], headers_only=True)

    def _add_interface(self, target: Target, build: Build, headers_only: bool = False) -> None:
        folders, defines = build.include_dirs, build.defines
        if headers_only:
            folders = folders[:1]
            defines = [each for each in defines if each.startswith("ARCHFLAGS_DETAIL_")]
        self._script.call("target_compile_definitions", target.name, "PRIVATE", *defines)
        self._script.call("target_include_directories", target.name, "PRIVATE", *folders)

    def _unlist_declared_files(self, target: Target) -> None:
        """The plan decides whether they are built."""
        declared = {path for source in target.sources for path in source.paths}
        folders = (target["SOURCE_DIR"], target["BINARY_DIR"])
        entries = target["SOURCES"].split(";")
        kept = [e for e in entries if not any(absolute(f, e) in declared for f in folders)]
        if kept != entries:
            self._script.set_property(target.name, "SOURCES", ";".join(kept))

    def _set_options(self, target: Target, files: list[str], batch: Batch) -> None:
        """Source properties belong to a directory, so each value holds for this target alone."""
        here = f"$<STREQUAL:$<TARGET_PROPERTY:NAME>,{target.name}>"
        for name, condition, values in (
            ("COMPILE_DEFINITIONS", "1", batch.defines),
            ("COMPILE_OPTIONS", "$<COMPILE_LANGUAGE:CUDA>", batch.nvcc_flags),
        ):
            guarded = (f"$<$<AND:{here},{condition}>:{value}>" for value in values)
            self._set_on_files(target, files, "APPEND", "PROPERTY", name, *guarded)

    def _append(self, target: Target, name: str, *values: str) -> None:
        self._script.call(
            "set_property", "TARGET", target.name, "APPEND", "PROPERTY", name, *values
        )

    def _set_on_files(self, target: Target, files: list[str], *rest: str) -> None:
        if files:
            scope = ("SOURCE", *files, "TARGET_DIRECTORY", target.name)
            self._script.call("set_property", *scope, *rest)

    def _set_device_link(self, target: Target, flags: list[str]) -> None:
        options = f"$<DEVICE_LINK:{';'.join(map(literal, flags))}>"
        self._script.call("target_link_options", target.name, "PRIVATE", options)
        # Before 3.18 (policy CMP0105), link options did not reach the device link.
        policies = re.findall(r"\d+", target["directory_CMAKE_MINIMUM_REQUIRED_VERSION"])
        relocatable = any(each.is_relocatable for each in (target, *target.libraries))
        if relocatable and list(map(int, policies)) < [3, 18]:
            self._wrap(target, "RULE_LAUNCH_LINK", "device_link", " ".join(flags))

    def _wrap_compiles(self, target: Target, manifest: str) -> None:
        """Outside the user's own launchers, so that ccache still sees nvcc."""
        if not (target.cuda_files and target.makes_objects):
            return
        if target["RULE_LAUNCH_COMPILE"]:
            self._wrap(target, "RULE_LAUNCH_COMPILE", "compile", manifest)
        else:
            own = filter(None, [target["CUDA_COMPILER_LAUNCHER"]])
            launcher = (*self._python, "compile", manifest, *own)
            self._script.set_property(target.name, "CUDA_COMPILER_LAUNCHER", *launcher)

    def _wrap(self, target: Target, rule: str, *step: str) -> None:
        """Run a step around each command of a rule. CMake copies the property into it as it is."""
        words = [*self._python, *step]
        quoted = (word if re.fullmatch(r"[\w./:+-]+", word) else f'"{word}"' for word in words)
        target[rule] = " ".join([*quoted, target[rule]])
        self._script.set_property(target.name, rule, target[rule])

    def _add_check(self, target: Target, plan: Plan) -> None:
        script, name, folder = self._script, target.name, target["folder"]
        lines = [f"nvcc {literal(plan.toolkit.nvcc or '')}", f"release {plan.toolkit.release}"]
        if target.makes_objects:
            lines.append(f"object $<JOIN:$<TARGET_OBJECTS:{name}>,\nobject >")
        else:
            script.say(f"{name} makes no objects, so it is not checked after it is built")
        if target.type != "OBJECT":
            lines.append(f"linked $<TARGET_FILE:{name}>")
        if target.type not in ("OBJECT", "STATIC"):
            for library in target.libraries:
                files = "OBJECTS" if library.type == "OBJECT" else "FILE"
                lines.append(f"library $<JOIN:$<TARGET_{files}:{library.name}>,\nlibrary >")
        job = f"{folder}/check-$<CONFIG>.txt"
        content = "\n".join(lines) + "\n"
        script.call("file", "GENERATE", "OUTPUT", job, "CONTENT", content, "TARGET", name)
        if is_true(target["_ARCHFLAGS_CHECKED"]):
            return
        if target.type != "OBJECT" and self._has_launchers:
            self._wrap(target, "RULE_LAUNCH_LINK", "link", folder)
            return
        check = _check_target(target)
        command = (*self._python, "check", job)
        script.call("add_custom_target", check, "ALL", "COMMAND", *command, "VERBATIM")
        script.call("add_dependencies", check, name)
        excluded = f"$<BOOL:$<TARGET_PROPERTY:{name},EXCLUDE_FROM_ALL>>"
        script.set_property(check, "EXCLUDE_FROM_ALL", excluded)


def _check_target(target: Target) -> str:
    return f"{target.name}_archflags_check"
