"""The simulator stops at what it does not model, and at what a GPU would not allow."""

import numpy as np
import pytest

from tests.simulator import snippets
from tests.simulator.runtime import Fault

UNKNOWN = {
    "sin.approx.f32 %r0, %r1;": "sin.approx.f32: this opcode is not modelled",
    "add.sat.s32 %r0, %r1, 1;": "the modifier .sat is not modelled",
    "add.ftz.f32 %r0, %r1, %r1;": "the modifier .ftz is not modelled",
    "add.rz.f32 %r0, %r1, %r1;": "the modifier .rz is not modelled",
    "add.f64 %r0, %r1, %r1;": "its type is not modelled",
    "div.full.f32 %r0, %r1, %r1;": "the modifier .full is not modelled",
    "ld.local.u32 %r0, [%r1];": "the modifier .local is not modelled",
    "ld.acquire.gpu.u32 %r0, [global];": "the modifier .acquire is not modelled",
    "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r0}, [data];": "modifier .trans",
    "mbarrier.arrive.relaxed.cta.shared.b64 _, [mbar];": "the modifier .relaxed",
    "setp.lt.and.s32 done, %r0, 1, first;": "the modifier .and is not modelled",
    "add.s32 %r0, %r1, 1, 2;": "its last operand is not modelled",
    "add.s32 %r0, %r1;": "an operand is missing",
    "add.s32 %r0, nothing, 1;": "`nothing` is no register",
    "mov.u32 %r0, %clock;": "%clock is not modelled",
    ".local .b8 stack[8];": "the directive .local is not modelled",
    "bra NOWHERE;": "a branch has no label",
}


@pytest.mark.parametrize("statement", UNKNOWN)
def test_what_is_not_modelled_is_refused_even_if_it_would_not_run(simulator, statement):
    with pytest.raises(Fault, match=UNKNOWN[statement]):
        snippets.run(simulator, f"ret; {statement}")


ALLOCATE = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [data], 32;"
INIT = "@first mbarrier.init.shared.b64 [mbar], 1; bar.warp.sync -1;"
WRONG = {
    "ld.global.u8 %r0, [global+256];": "out of bounds in global memory",
    "st.global.u32 [global+-4], 0;": "out of bounds in global memory",
    "ld.global.u32 %r0, [global+2];": "misaligned",
    "ld.shared.u32 %r0, [data+1024];": "out of bounds in shared memory",
    "ld.param.u32 %r0, [memory+8];": "out of bounds in the parameters",
    "mapa.u32 %r0, data, 1; ld.shared::cluster.u32 %r0, [%r0];": "no block of rank 1",
    "mbarrier.arrive.shared.b64 _, [mbar];": "not initialised",
    f"{INIT} @first mbarrier.arrive.shared.b64 _, [mbar], 2;": "more arrivals",
    f"{INIT} L: mbarrier.try_wait.parity.shared.b64 done, [mbar], 0; @!done bra L;": "deadlock",
    "bar.sync 1, 64;": "deadlock",
    "shfl.sync.idx.b32 %r0, thread, 0, 31, 1;": "missing from its own member mask",
    ALLOCATE: "exited with tensor memory allocated",
    f"{ALLOCATE} tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r0}}, [32];": "not all allocated",
    f"{ALLOCATE} tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r0}}, [0x200000];": "warp's quarter",
    "trap;": "line 18 in warp 0 of block .0, 0, 0.: the kernel trapped",
}


@pytest.mark.parametrize("body", WRONG)
def test_faults(simulator, body):
    with pytest.raises(Fault, match=WRONG[body]):
        snippets.run(simulator, body, threads=32)


@pytest.mark.parametrize("gpu, most", [("10.0", 227 * 1024), ("12.0", 99 * 1024)])
def test_the_limits_of_a_launch(simulator, gpu, most):
    simulator.reset(gpu)
    snippets.run(simulator, "", threads=1024, cluster=8, shared=most)
    for options in {"threads": 1025}, {"cluster": 9}, {"shared": most + 1}:
        with pytest.raises(Fault):
            snippets.run(simulator, "", **options)


def test_the_rules_of_a_tensor_map(simulator):
    address = simulator.pointer(np.zeros(4096, np.uint8))
    good = {"extents": [64, 64], "strides": [64], "box": [64, 8], "swizzle": 2}
    simulator.tensor_map(0, address, **good)
    for bad in {"extents": [0, 1]}, {"strides": [72]}, {"box": [8, 8]}, {"swizzle": 1}:
        with pytest.raises(Fault):
            simulator.tensor_map(0, address, **good | bad)
