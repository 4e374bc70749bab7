"""Runs a few lines of PTX as a kernel."""

import numpy as np

KERNEL = """
.version 9.0
.target sm_100a
.address_size 64
.visible .entry snippet(.param .u64 memory)
{{
.reg .pred first, second, leader, done;
.reg .b32 %r<9>, thread, rank;
.reg .b64 global;
.shared .align 1024 .b8 data[1024];
.shared .align 8 .b64 mbar;
ld.param.u64 global, [memory];
mov.u32 thread, %tid.x;
mov.u32 rank, %cluster_ctarank;
setp.eq.u32 first, thread, 0;
setp.eq.u32 second, thread, 32;
setp.eq.u32 leader, rank, 0;
{body}
ret;
}}
"""


def run(simulator, body, threads=64, cluster=1, **options):
    """`first` and `second` are true in lane 0 of warps 0 and 1. Gives the 64 words at `global`."""
    memory = np.arange(64, dtype=np.uint32)
    with simulator.loaded(KERNEL.format(body=body)):
        pointer = simulator.pointer(memory)
        simulator.launch("snippet", cluster, threads, pointer, cluster=cluster, **options)
    return memory
