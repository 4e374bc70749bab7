"""How benchmarks.instructions finds a main loop, and counts resident blocks."""

import pytest

from benchmarks.instructions import main_loop, resident_blocks

LISTING = """
    MOV R0, RZ
  * SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR4], R0
  * @!P0 BRA 0xf0
  * @P1 BRA 0x60
  * LDGSTS.E.BYPASS.128 [R1], desc[UR8][R2.64]
  * BRA 0x80
    LDGSTS.E.64 [R1], desc[UR8][R2.64]
    @P2 BRA 0x60
  * BRA.U !UP0, 0xa0
    IADD3 R0, PT, PT, R0, 0x1, RZ
  * LDSM.16.M88.4 R4, [R1]
  * OMMA.SF.16864 R8, R4, R6, R8
  * @P3 BRA 0x10
    @P4 BRA 0x0
    EXIT
    SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR4], R0
    @!P0 BRA 0xf0
    BRA 0x30
""".strip("\n").splitlines()


def test_the_main_loop_leaves_out_retries_edges_and_outer_loops():
    code = [line[4:] for line in LISTING]
    assert main_loop(code) == [line[4:] for line in LISTING if "*" in line]


@pytest.mark.parametrize(
    "threads, registers, shared, blocks",
    [(128, 32, 0, 12), (256, 128, 0, 2), (256, 129, 0, 1), (128, 32, 50 << 10, 1)],
)
def test_each_resource_can_limit_the_resident_blocks(threads, registers, shared, blocks):
    assert resident_blocks(threads, registers, shared) == blocks
