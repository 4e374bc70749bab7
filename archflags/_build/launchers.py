"""Find the host code of one CUDA object that belongs with its images.

The linker keeps one copy of each template, inline function and vtable. Copies are meant to be
equal, but one that launches a kernel leads to the images of the object that it came from.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from .elf import Elf

# With a section for each function and variable, every reference between them can be seen.
SECTION_FLAGS = [
    f"-Xcompiler=-f{kind}-sections" for kind in ("function", "data") if os.name != "nt"
]

# Ends the name of a private copy, before a number. Demanglers show "[clone .archflags.123]".
SUFFIX = ".archflags."

_REGISTERS = re.compile(r"__cudaRegister(Function|Var|ManagedVar)$")
_LAUNCHES = re.compile(r"__cudaPushCallConfiguration|cudaLaunch\w*Kernel")
# `<<<>>>` pushes a configuration, and the kernel's host function pops it.
_PUSHES = re.compile(r"__cudaPushCallConfiguration")
_POPS = re.compile(r"__cudaPopCallConfiguration")
# Calls whose effect or answer holds for one copy of a kernel or device variable.
_CONFIGURES = re.compile(r"cuda(Func|Occupancy|GetKernel|GetFuncBySymbol|GetSymbol|MemcpyToSymbol)")
_SETS = re.compile(r"cudaFuncSet")
# CUB keeps the PTX version of its first caller's images here, and picks tile sizes by it.
_CUB_CACHE = re.compile(r"_Z(GV)?Z.*PtxVersionCacheTag")
_POINTER_SIZE = 8
_FLAG_SIZE = 4  # a bool, a cudaError_t or a std::once_flag, and no pointer or container
_LOCAL_STATIC = re.compile(r"_Z(?:GV)?Z(.*)")  # with its guard
_IN_ACCESSOR = re.compile(r"_ZZ.*vE\d+\w+$")  # its function has no parameters, as a singleton's


class Launchers:
    """The sections of an object, by what they lead to."""

    def __init__(self, elf: Elf, relocatable: bool) -> None:
        self._elf = elf
        self._groups = elf.groups()
        mergeable = {section for group in self._groups for section in group.sections}
        self._users: defaultdict[int, set[int]] = defaultdict(set)
        self._callers: defaultdict[str, set[int]] = defaultdict(set)
        for section, targets in elf.references():
            for symbol in map(elf.symbols.__getitem__, targets):
                if symbol.undefined:
                    self._callers[symbol.name].add(section)
                # A plain global definition is the same from every object, so it ends a path.
                elif symbol.section in mergeable or not symbol.is_strong:
                    self._users[symbol.section].add(section)
        variables = {section for section in mergeable if elf.is_mutable(section)}
        shared = [symbol for symbol in elf.symbols if not symbol.is_local]
        self._variables = {each.name: each.section for each in shared if each.section in variables}

        # The runtime knows a kernel or device variable by the host address that was registered.
        registrars = self._calling(_REGISTERS)
        handles = {
            section
            for section, users in self._users.items()
            if users & registrars and (elf.sections[section].is_code or elf.is_mutable(section))
        }
        if relocatable:  # the device linker makes one variable of those that share a name
            handles -= variables
        own = handles | {at for name, at in self._variables.items() if _CUB_CACHE.match(name)}
        kept, self.undecided = self._statics(self._reaching(own, variables), handles)
        own |= kept
        # A variable stays one for the whole program, so its users do not depend on this object.
        self._single = variables - own
        self._leading = self._reaching(own, self._single)

    def private_symbols(self) -> list[int]:
        """The symbols that objects with other images must not share, without aliases of them."""
        groups = [
            group
            for group in self._groups
            if not self._leading.isdisjoint(group.sections)
            and self._single.isdisjoint(group.sections)
        ]
        sections = {section for group in groups for section in group.sections}
        symbols = enumerate(self._elf.symbols)
        defined = {at for at, each in symbols if each.section in sections and not each.is_local}
        names = {at: self._elf.symbols[at].name for at in defined | {g.signature for g in groups}}
        aliases = {name.partition(SUFFIX)[0] for name in names.values() if SUFFIX in name}
        return sorted(at for at, name in names.items() if name not in aliases)

    def single_variables(self) -> list[str]:
        """The variables that stay shared, although their first value leads to a kernel."""
        sections = self._leading & self._single
        return [name for name, section in self._variables.items() if section in sections]

    def _statics(self, leading: set[int], handles: set[int]) -> tuple[set[int], list[str]]:
        """The static variables that describe a kernel, and the names of those that might.

        `static bool ready` beside cudaFuncSetAttribute must go with the kernel's copy, and a
        singleton must not, even if its constructor launches. So a static goes with its function if
        that configures a kernel itself, or through helpers that launch nothing. A flag of no
        function, or of one that was inlined, is only suspect.
        """
        kernels = self._calling(_POPS) - self._calling(_PUSHES)  # -O3 inlines one into its launcher
        launching = self._reaching(self._calling(_LAUNCHES), kernels, False)
        configuring = self._reaching(self._calling(_CONFIGURES), launching) & leading
        setting = self._reaching(self._calling(_SETS), launching) & leading
        pointers = {user for handle in handles for user in self._users[handle]}
        functions = defaultdict(set)
        for symbol in self._elf.symbols:
            functions[symbol.name.partition(".")[0]].add(symbol.section)  # f.isra.0 is f
        kept, undecided = set(), []
        for name, section in self._variables.items():
            static = _LOCAL_STATIC.match(name)
            owners = _owners(static[1]) if static else ()
            owner = next((functions[each] for each in owners if each in functions), set())
            size, users = self._elf.sections[section].size, self._users[section]
            if owner & configuring or (static and section in pointers and size == _POINTER_SIZE):
                kept.add(section)
            elif not owner and size <= _FLAG_SIZE and users and users <= setting:
                undecided += [] if _IN_ACCESSOR.match(name) else [name]
        return kept, undecided

    def _calling(self, pattern: re.Pattern[str]) -> set[int]:
        return {at for name, users in self._callers.items() if pattern.match(name) for at in users}

    def _reaching(
        self, targets: Iterable[int], ends: Collection[int], with_ends: bool = True
    ) -> set[int]:
        """`targets` and all that refers to them, by paths that do not pass through `ends`."""
        found = set(targets)
        pending = list(found)
        while pending:
            if (section := pending.pop()) not in ends:
                new = self._users.get(section, set()) - found
                found |= new
                pending += new
        return found if with_ends else found.difference(ends)


def _owners(static: str) -> Iterator[str]:
    """The names that a static's function may have, outermost first: it is `<function>E<name>`."""
    return (f"_Z{static[: end.start()]}" for end in re.finditer(r"E(?=\d)", static))
