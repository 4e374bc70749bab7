"""A wrong stride, descriptor or scale lane does not give the right product."""

import re

import pytest

from tests.simulator.blackwell.workloads import Subject

TCGEN05_MMA, TCGEN05_CP, MMA_SYNC = r"tcgen05\.mma", r"tcgen05\.cp", r"mma\.sync"
TMA_LOAD = r"cp\.async\.bulk\.tensor\.[23]d[\w.:]*\.global\.mbarrier"
TMA_STORE = r"cp\.async\.bulk\.tensor\.\dd\.global"
SET_STRIDE = "tensormap.replace.tile.global_stride.b1024.b64 [{0}], 0, 48; mov.b64 bad, {0}"

# An opcode, the position of one of its registers, and what makes the register `bad` from that.
MISTAKES = {
    "sm100": {
        "stride of an operand": (TMA_LOAD, 1, SET_STRIDE),
        "stride of the output": (TMA_STORE, 0, SET_STRIDE),
        "coordinate of a box": (TMA_LOAD, 2, "xor.b32 bad, {0}, 32"),
        "start in a's descriptor": (TCGEN05_MMA, 1, "xor.b64 bad, {0}, 2"),
        "stride in b's descriptor": (TCGEN05_MMA, 2, "sub.s64 bad, {0}, 0x2000000000"),
        "swizzle in b's descriptor": (TCGEN05_MMA, 2, "xor.b64 bad, {0}, 0xC000000000000000"),
        "N in the instruction descriptor": (TCGEN05_MMA, 3, "sub.s32 bad, {0}, 0x40000"),
        "column of a's scales": (TCGEN05_MMA, 4, "xor.b32 bad, {0}, 4"),
        "column of b's scales": (TCGEN05_MMA, 5, "xor.b32 bad, {0}, 4"),
        "lanes of the scales": (TCGEN05_CP, 1, "sub.s64 bad, {0}, 0x100000000"),
    },
    "sm12x": {
        "row of a fragment": (r"ldmatrix", 4, "shfl.sync.bfly.b32 bad, {0}, 1, 31, -1"),
        "lane of a's scales": (MMA_SYNC, 14, "shfl.sync.bfly.b32 bad, {0}, 1, 31, -1"),
        "lane of b's scales": (MMA_SYNC, 17, "shfl.sync.bfly.b32 bad, {0}, 4, 31, -1"),
        "order of a's scales": (MMA_SYNC, 14, "prmt.b32 bad, {0}, 0, 0x0123"),
    },
}


def with_mistake(ptx, opcode, position, change):
    """The PTX with the mistake in every such instruction, and the lines of those."""
    lines = []

    def edit(instruction):
        lines.append(ptx.count("\n", 0, instruction.start()) + 1)
        name, operands = instruction.groups()
        value = list(re.finditer(r"[%\w]+", operands))[position]
        operands = f"{operands[: value.start()]}bad{operands[value.end() :]}"
        return f"{{ .reg .b64 bad; {change.format(value[0])}; {name} {operands}; }}"

    return re.sub(rf"\b({opcode}[\w.:]*)([^;]*);", edit, ptx), lines


@pytest.mark.parametrize("op", ["gemm", "grouped_gemm"])
@pytest.mark.parametrize("variant", MISTAKES)
def test_each_mistake_shows_in_every_workload(simulated, op, variant):
    subject = Subject(simulated, op, variant)
    for name, (opcode, position, change) in MISTAKES[variant].items():
        wrong, lines = with_mistake(subject.ptx, opcode, position, change)
        assert subject.reaching(*lines), name
        for run in subject.reaching(*lines):
            assert re.search("a wrong result|out of bounds", subject.failure(wrong, [run]) or ""), (
                name
            )

        same, _ = with_mistake(subject.ptx, opcode, position, "mov.b64 bad, {0}")
        assert subject.failure(same, subject.reaching(*lines)[:1]) is None, name
