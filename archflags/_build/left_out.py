"""Find calls into sources that were left out. A shared library links, and then fails to load."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .._binary import demangle, short_name
from .elf import MAGIC, Elf
from .inputs import Finding, Input
from .manifest import LeftOut

_COMMENTS_AND_TEXT = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_CALLED = re.compile(r"\b([A-Za-z_]\w*)\s*(?=[<(])")
_ARGUMENTS = r"\s*(?:<[^;{}]*?>\s*)?\("
_BODY = re.compile(r"(?:[\w\s&]|\([^()]*\))*(?:->[^;{}]*)?\{")
_INSTANTIATION = re.compile(r"(?:^|[;{}])\s*(?:#.*\n\s*)*template\s+[^<\s][^;{}]*$")


def check_left_out(
    left_out: Sequence[LeftOut],
    inputs: Sequence[Input],
    linked: Path | None,
    library_dirs: Iterable[Path],
) -> Iterator[Finding]:
    """Such a source is not compiled, so its text must tell which functions it defines.

    Where the link is not final, another library may yet define them, and a call is only a warning.
    """
    if not left_out:
        return
    final = _read_elf(linked) if linked else None
    files = [final] if final else list(filter(None, (each.elf() for each in inputs)))
    undefined = {s.name for elf in files for s in elf.symbols if s.undefined and s.is_strong}
    undefined -= {name for elf in files for name in _defined(elf)}
    words = {name: _identifiers(name) for name in sorted(undefined)}
    for source in left_out:
        paths = [Path(path) for path in source.paths if Path(path).is_file()]
        text = _COMMENTS_AND_TEXT.sub(" ", "\n".join(p.read_text("latin-1") for p in paths))
        mentioned = set(_CALLED.findall(text))
        candidates = [name for name in words if not mentioned.isdisjoint(words[name])]
        called = {
            mangled: name
            for mangled, name in zip(candidates, demangle(candidates), strict=True)
            if _defines(
                text, short_name(re.sub(r"\[abi:\w+\]|( const| volatile| &&?)+$", "", name))
            )
        }
        if called and final and linked:
            for library in _needed(final, linked, library_dirs):
                called = {key: called[key] for key in called.keys() - _defined(library)}
        if called:
            guard = (
                f"Put the calls under #ifdef {source.macros[0]}"
                if source.macros
                else "Give its declaration a macro (define, DEFINE in CMake), and put the calls "
                "under #ifdef"
            )
            yield Finding(
                f"{source.label} is left out, but other code calls its "
                f"{', '.join(sorted(called.values()))}. {guard}, or make it required. "
                f"It is left out because {source.reason}.",
                is_error=final is not None,
            )


def _identifiers(symbol: str) -> set[str]:
    """A C name, or what may be the parts of a mangled one: each follows its length."""
    lengths = re.finditer(r"(?=([1-9]\d{0,2})[A-Za-z_])", symbol)
    return {symbol, *(symbol[each.end(1) :][: int(each[1])] for each in lengths)}


def _defines(text: str, qualified: str) -> bool:
    *scopes, name = qualified.split("::")
    for match in re.finditer(rf"\b{re.escape(name)}{_ARGUMENTS}", text):
        before = text[max(0, match.start() - 400) : match.start()]
        if _BODY.match(text, _after_arguments(text, match.end())) or _INSTANTIATION.search(before):
            written = re.findall(r"(\w+)(?:<[^;{}()]*>)?::(?=[\w<>:, ]*$)", before)
            # A namespace in capitals is a macro, and may stand for any.
            if all(
                scope in written
                or re.search(rf"\bnamespace\s+(?:(?:\w+::)*{re.escape(scope)}|[A-Z_]+)\b", text)
                for scope in scopes
            ):
                return True
    return False


def _after_arguments(text: str, start: int) -> int:
    depth = 1
    for bracket in re.compile(r"[()]").finditer(text, start):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return bracket.end()
    return len(text)


def _needed(elf: Elf, linked: Path, library_dirs: Iterable[Path]) -> Iterator[Elf]:
    """The shared libraries of a linked file that its run path or `library_dirs` hold."""
    names, run_path = elf.needed()
    origin = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")
    folders = [Path(origin.sub(lambda _: str(linked.parent), each)) for each in run_path]
    folders += [*library_dirs, linked.parent]
    for name in names:
        path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if path and (library := _read_elf(path)):
            yield library


def _read_elf(path: Path) -> Elf | None:
    data = path.read_bytes()
    return Elf(data, path) if data.startswith(MAGIC) else None


def _defined(elf: Elf) -> set[str]:
    return {symbol.name for symbol in elf.symbols if not (symbol.undefined or symbol.is_local)}
