"""Small programs that are right, and race on every schedule without any one <part>."""

import re

import pytest

from tests.simulator import snippets
from tests.simulator.runtime import Fault
from tests.tools import cuobjdump, need_tool, run

SCHEDULES = 8
INIT = "@first mbarrier.init.shared.b64 [mbar], 1;"
WAIT = "{ L: mbarrier.try_wait.parity.shared.b64 done, [mbar], 0; @!done bra L; }"
FENCE = "fence.proxy.async.shared::cta;"
LOAD = """@first mbarrier.arrive.expect_tx.shared.b64 _, [mbar], 16;
  @first cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [data], [global], 16, [mbar];
"""
STORE = """@second cp.async.bulk.global.shared::cta.bulk_group [global], [data], 16;
  cp.async.bulk.commit_group;"""
WRITE, READ = "@first st.shared.u32 [data], 7;", "@second ld.shared.u32 %r0, [data];"
CLUSTER = "barrier.cluster.arrive; barrier.cluster.wait;"
ONE_WARP = "setp.ge.u32 done, thread, 32; @done ret;"
TENSOR = "sync.aligned.32x32b.x1.b32"

PROGRAMS = {
    "read after write": f"{WRITE} <bar.sync 0;> {READ}",
    "write after read": f"{READ} <bar.sync 0;> {WRITE}",
    "neighbouring bytes": """@first st.shared.u8 [data], 1; @second st.shared.u8 [data+1], 1;
        <bar.sync 0;> @second ld.shared.u16 %r0, [data];""",
    "atomics": f"atom.shared.add.u32 %r0, [data], 1; <bar.sync 0;> {READ}",
    "a write after its arrival": f"""{INIT} bar.sync 0; @first mbarrier.arrive.shared.b64 _, [mbar];
        {WRITE} {WAIT} <bar.sync 0;> {READ}""",
    "the older of two groups": f"""@first cp.async.cg.shared.global [data], [global], 16;
        cp.async.commit_group; <cp.async.commit_group;> <cp.async.wait_group 1;> <bar.sync 0;>
        {READ}""",
    "a TMA load": f"{INIT} bar.sync 0; {LOAD} <{WAIT}> {READ} {WAIT}",
    "a wait with the wrong parity": f"""{INIT} bar.sync 0; {LOAD}
        mbarrier.test_wait.parity.shared.b64 done, [mbar], 1; <{WAIT}> {READ} {WAIT}""",
    "TMA after a read": f"{INIT} {READ} <{FENCE}> bar.sync 0; {LOAD} {WAIT}",
    "a TMA store": f"""{WRITE} <{FENCE}> bar.sync 0; {STORE}
        <cp.async.bulk.wait_group.read 0;> <bar.sync 0;> {WRITE}""",
    "a fence by the reader": f"{WRITE} bar.sync 0; <{FENCE}> {STORE} <cp.async.bulk.wait_group 0;>",
    "an exit during a load": f"{INIT} bar.sync 0; {LOAD} <{WAIT}>",
    "another block's memory": f"""mapa.u32 %r1, data, 0; {WRITE} <{CLUSTER}>
        @second ld.shared::cluster.u32 %r0, [%r1]; <{CLUSTER}>""",
    "a relaxed cluster barrier": f"""{ONE_WARP} {INIT} <fence.mbarrier_init.release.cluster;>
        barrier.cluster.arrive.relaxed; barrier.cluster.wait; xor.b32 %r1, rank, 1;
        mapa.u32 %r1, mbar, %r1;
        @first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r1];
        <{WAIT}>""",
    "tensor memory": f"""{ONE_WARP}
        tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [data], 32;
        tcgen05.st.{TENSOR} [0], {{thread}}; <tcgen05.wait::st.sync.aligned;>
        tcgen05.ld.{TENSOR} {{%r0}}, [0]; <tcgen05.wait::ld.sync.aligned;>
        tcgen05.dealloc.cta_group::1.sync.aligned.b32 0, 32;""",
    "the previous kernel": "<griddepcontrol.wait;> ld.global.u32 %r0, [global];",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_part_is_needed(simulator, name):
    pieces = re.split("[<>]", PROGRAMS[name])
    options = {"cluster": 2, "dependent": name == "the previous kernel"}
    for seed in range(SCHEDULES):
        simulator.reset(seed=seed)
        snippets.run(simulator, " ".join(pieces), **options)
        for part in range(1, len(pieces), 2):
            with pytest.raises(Fault, match="race"):
                snippets.run(simulator, " ".join(pieces[:part] + pieces[part + 1 :]), **options)


def test_a_signal_must_know_its_phase(simulator):
    arrive = "mbarrier.arrive.shared.b64 _, [mbar];"
    with pytest.raises(Fault, match="could fall in the phase before"):
        snippets.run(simulator, f"{INIT} bar.sync 0; @first {arrive} @second {arrive}")


def test_the_waived_fences_are_no_instructions(tmp_path):
    def machine_code(body):
        (tmp_path / "k.ptx").write_text(snippets.KERNEL.format(body=body))
        run(need_tool("ptxas"), "-arch=sm_100a", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin")
        sass = cuobjdump("-sass", tmp_path / "k.cubin")
        opcodes = re.findall(r"^\s+/\*\w{4}\*/\s+(?:@\S+ )?([\w.]+)", sass, re.M)
        return sorted(opcode for opcode in opcodes if opcode != "NOP")

    body = f"{INIT} {{0}} barrier.cluster.arrive.relaxed; barrier.cluster.wait; {{0}} {WRITE}"
    waived = """fence.mbarrier_init.release.cluster; tcgen05.fence::before_thread_sync;
        tcgen05.fence::after_thread_sync;"""
    assert machine_code(body.format(waived)) == machine_code(body.format(""))
    assert machine_code(body.format(FENCE)) != machine_code(body.format(""))
