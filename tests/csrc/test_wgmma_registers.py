"""No instruction writes a register that a wgmma in flight still reads or accumulates into.

nvcc before 13.3 can do so after `wgmma.wait_group 1`, which our Hopper main loop has. The result
would be wrong only now and then, so the machine code is checked, along every path through it.
"""

import re

import pytest

from archflags._binary import CodeReader, read_units
from tests.helper.binary.oracle import disassembly

# Their first register is read. Any other instruction is taken to write it.
READS_ONLY = r"ST[GSL]?\b|STSM|RED|[FIDH]SETP|R2UR|R2P|BAR|RET|WARPSYNC|NANOSLEEP|FCHK"


def registers(first, count):
    return frozenset(range(int(first), int(first) + count))


def written(instruction):
    found = re.match(r"\s*(?:P\w, )?R(\d+)", instruction.operands)
    if not found or re.match(READS_ONLY, instruction.mnemonic):
        return frozenset()
    widths = {4: r"\.128|LDSM.*\.4", 2: r"(?<!SHF.[LR])\.[USF]?64|WIDE|LDSM.*\.2|CS2R|LEPC|^D"}
    count = next((n for n in widths if re.search(widths[n], instruction.mnemonic)), 1)
    return registers(found[1], count)


def held(wgmma):
    """Its accumulator, and its A operand unless that is in shared memory."""
    columns, bits = re.search(r"64x(\d+)x\d+\.[FS](\d+)", wgmma.mnemonic).groups()
    accumulator, a = re.match(r"\s*R(\d+), (?:R(\d+))?", wgmma.operands).groups()
    return registers(accumulator, int(columns) * int(bits) // 64) | registers(a or 0, 4 * bool(a))


def successors(code, index):
    instruction = code[index]
    name = instruction.mnemonic
    assert not name.startswith(("BRX", "JMP", "JMX")), "jump tables are not followed"
    always = instruction.code[1] >> 4 == 7 and "," not in instruction.operands
    if name.startswith("RET"):
        return [i + 1 for i, each in enumerate(code) if each.mnemonic.startswith("CALL.REL")]
    jumps = re.match(r"BRA|CALL\.REL", name)
    targets = [int(instruction.operands.split()[-1], 16) // 16] if jumps else []
    return targets if always and (jumps or name == "EXIT") else [*targets, index + 1]


def overwrites(code):
    """Each (writer, wgmma) by index, where the writer can run while that wgmma is in flight."""
    found = set()
    for start, wgmma in enumerate(code):
        if "GMMA" not in wgmma.mnemonic:
            continue
        in_use = held(wgmma)
        # A state has the number of groups committed since the wgmma, its own included.
        pending, seen = [(start, 0)], set()
        while pending:
            index, groups = state = pending.pop()
            if state in seen or index == len(code):
                continue
            seen.add(state)
            each = code[index]
            if "GMMA" in each.mnemonic:
                groups = min(groups + ("gsb0" in each.operands), 8)
            elif each.mnemonic.startswith("WARPGROUP.DEPBAR"):
                if groups > int(each.operands.split()[-1], 16):
                    continue
            elif written(each) & in_use:
                found.add((index, start))
            pending += [(after, groups) for after in successors(code, index)]
    return sorted(found)


@pytest.fixture(scope="module")
def kernels(library):
    entries = [e for unit in read_units(library, CodeReader(ptx=False)) for e in unit.entries]
    names = {k.name for e in entries if e.code for k in e.code.kernels if "wgmma" in k.uses}
    if not any(entry.name == "sm_90a" for entry in entries):
        pytest.skip("the library is not built for 9.0a")
    listed = disassembly(library, "-arch", "sm_90a", "-fun", ",".join(names))
    found = {name: code for _, functions in listed for name, code in functions.items()}
    assert names and set(found) == names
    return found


def test_no_register_is_overwritten_in_flight(kernels):
    for name, code in kernels.items():
        assert [(code[i][:2], code[j][:2]) for i, j in overwrites(code)] == [], name


def pipelined(kernels):
    """A main loop that takes A from registers, and the index of its first wait for older groups."""
    for code in kernels.values():
        for index, each in enumerate(code):
            if each.mnemonic.startswith("WARPGROUP.DEPBAR") and "0x1" in each.operands:
                return code, index
    pytest.fail("no kernel leaves a group in flight")


def test_a_planted_write_is_found(kernels):
    code, wait = pipelined(kernels)
    wgmma = max(i for i in range(wait) if "GMMA" in code[i].mnemonic)
    move = code[wait]._replace(mnemonic="MOV", operands=f" R{max(held(code[wgmma]))}, RZ")
    assert (wait + 1, wgmma) in overwrites([*code[: wait + 1], move, *code[wait + 2 :]])


def test_a_wait_that_leaves_one_group_more_in_flight_is_found(kernels):
    code, wait = pipelined(kernels)
    lax = code[wait]._replace(operands=" gsb0, 0x2")
    assert overwrites([*code[:wait], lax, *code[wait + 1 :]])
