"""What machine code does, from its opcodes. The tests hold the numbers against nvdisasm.

An instruction is 16 bytes. Its low 9 bits are the operation, and the next 3 the form of its
operands. Code is turned into a string with a character for each operation, so that searching it
runs at the speed of C.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from ._stubs import MMA, Does

READABLE = range(70, 130)  # older GPUs have another encoding, and newer ones may have

OPCODES = {
    "CS2R": 0x005, "IMMA": 0x037, "HMMA": 0x03C, "BMMA": 0x03D, "DMMA": 0x03F, "QMMA": 0x07A,
    "OMMA": 0x07F, "CS2UR": 0x0CB, "NOP": 0x118, "BSYNC": 0x141, "CALL.ABS": 0x143,
    "CALL.REL": 0x144, "BSSY": 0x145, "BRA": 0x147, "BRX": 0x149, "EXIT": 0x14D, "RET": 0x150,
    "BRXU": 0x158, "BPT": 0x15C, "NANOSLEEP": 0x15D, "LDG.256": 0x17E, "LD": 0x180, "LDG": 0x181,
    "LDC": 0x182, "LDL": 0x183, "LDS": 0x184, "STL": 0x187, "STS": 0x188, "SHFL": 0x189,
    "ATOMS": 0x18C, "CCTL": 0x18F, "MEMBAR": 0x192, "MATCH": 0x1A1, "SYNCS": 0x1A7, "QSPC": 0x1AA,
    "ERRBAR": 0x1AB, "LDCU": 0x1AC, "LDGSTS": 0x1AE, "LDGDEPBAR": 0x1AF, "ARRIVES": 0x1B0,
    "SYNCS.CCTL": 0x1B1, "SYNCS.EXCH": 0x1B2, "UTMALDG": 0x1B4, "UTMACMDFLUSH": 0x1B7,
    "UTMACCTL": 0x1B9, "R2UR": 0x1C2, "S2UR": 0x1C3, "REDUX": 0x1C4, "WARPGROUP": 0x1C5,
    "FENCE": 0x1C6, "UCGABAR": 0x1C7, "USETMAXREG": 0x1C8, "UGETNEXTWORKID": 0x1CA, "UTC": 0x1EA,
    "HGMMA": 0x1F0, "IGMMA": 0x1F1, "BGMMA": 0x1F2, "QGMMA": 0x1F3,
}  # fmt: skip
# Arithmetic and control lie below this. From here on, an operation not named above counts as work.
_FIRST_MEMORY = "\u0160"
_HMMA_884 = "\x36"  # before Hopper, which gave the number to an addition
_CLOCKS = range(0x50, 0x54)  # special registers
_SIZE = 16
_LOW_BIT = bytes(byte & 1 for byte in range(256))


@functools.cache
def _named(names: str) -> str:
    return "".join(chr(OPCODES[name]) for name in names.split())


_MMAS = {
    Does.MMA_SYNC: _named("IMMA HMMA BMMA DMMA QMMA"),
    Does.WGMMA: _named("HGMMA IGMMA BGMMA QGMMA"),
    Does.TCGEN05: _named("UTC"),
    Does.NVFP4_MMA_SYNC: _named("OMMA"),
}
_WORK = f"[^\0-\u015f{''.join(c for c in map(chr, OPCODES.values()) if c >= _FIRST_MEMORY)}]"


def operations(code: bytes) -> str:
    pairs = bytearray(len(code) // _SIZE * 2)
    end = len(pairs) // 2 * _SIZE
    pairs[0::2] = code[0:end:_SIZE]
    pairs[1::2] = code[1:end:_SIZE].translate(_LOW_BIT)
    return pairs.decode("utf-16-le")


def what_it_does(code: bytes, arch: int, knows_callees: bool) -> Does:
    """`knows_callees`: the cubin names all that this code calls outside its section."""
    ops = operations(code)

    def has(wanted: str) -> bool:
        return any(op in ops for op in wanted)

    def each(names: str) -> Iterator[bytes]:
        for found in re.finditer(f"[{re.escape(_named(names))}]", ops):
            yield code[found.start() * _SIZE : found.end() * _SIZE]

    does = Does(sum(flag for flag, wanted in _MMAS.items() if has(wanted)))
    if arch < 90 and has(_HMMA_884):
        does |= Does.MMA_SYNC
    if has(_named("BPT")):
        does |= Does.TRAP
        if not does & MMA and _traps_midway(code, ops, arch):
            does |= Does.TRAP_MIDWAY
    if re.search(_WORK, ops):
        return does | Does.WORK
    through_pointer = any(call[1] & 0xE == 2 for call in each("CALL.REL"))
    if through_pointer or (has(_named("CALL.ABS")) and not knows_callees):
        does |= Does.WORK
    # CCTL is also how a kernel prefetches.
    if has(_named("LD LDG LDG.256 NANOSLEEP CCTL")) or any(
        read[9] in _CLOCKS for read in each("CS2R CS2UR S2UR")
    ):
        does |= Does.WATCH
    if has(_named("STS LDGSTS UTMALDG")):
        does |= Does.STAGE
    return does | Does.EXIT if has(_named("EXIT")) else does


def branch_targets(code: bytes, ops: str, arch: int) -> set[int]:
    """The index of each instruction that a branch or a call names."""
    targets = set()
    for found in re.finditer(f"[{_named('BRA BSSY CALL.REL')}]", ops):
        word = int.from_bytes(code[found.start() * _SIZE : found.end() * _SIZE], "little")
        words = word >> 34 & 0x3FFFFFFF
        words -= words >> 29 << 30
        if arch >= 90 and found[0] != _named("BSSY"):
            words = words << 8 | word >> 16 & 0xFF
        targets.add(found.end() + words // 4)
    return targets


def _traps_midway(code: bytes, ops: str, arch: int) -> bool:
    """Whether some trap is no check that a branch skips, but stands in the line of the work."""
    targets = branch_targets(code, ops, arch)
    count = 0
    for found in re.finditer(f"{_named('BPT')}{_named('NOP')}*", ops):
        trap, after = found.span()
        # ptxas puts its own checks of tcgen05 into functions that trap and return.
        returns = after == len(ops) or _named("RET") in ops[after : after + 3]
        leaves = returns or (ops[after] in _named("BRA EXIT BSYNC") and _always(code, after))
        skipped = not _always(code, trap) or not targets.isdisjoint(range(trap + 1, after + 1))
        count += not leaves and not skipped
    # A jump table's targets are not in the code, so each may account for one: its default case.
    return count > sum(map(ops.count, _named("BRX BRXU")))


def _always(code: bytes, index: int) -> bool:
    """Whether an instruction has no predicate, in the usual place or (BRA.U) as an operand."""
    return code[index * _SIZE + 1] & 0xFE == 0x78
