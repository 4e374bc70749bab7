"""What drivers and compilers of each CUDA release can and cannot do, as data for diagnostics."""

from __future__ import annotations

from typing import NamedTuple

from .facts import Version

# Drivers go by the newest CUDA release that they support. This is the first branch that does.
DRIVERS: dict[Version, int] = {
    (11, 0): 450, (11, 1): 455, (11, 2): 460, (11, 3): 465, (11, 4): 470, (11, 5): 495,
    (11, 6): 510, (11, 7): 515, (11, 8): 520, (12, 0): 525, (12, 1): 530, (12, 2): 535,
    (12, 3): 545, (12, 4): 550, (12, 5): 555, (12, 6): 560, (12, 7): 565, (12, 8): 570,
    (12, 9): 575, (13, 0): 580, (13, 1): 590, (13, 2): 595, (13, 3): 610, (13, 4): 615,
}  # fmt: skip
# The first release that knows each version of PTX. CUDA 12.6 brought none.
PTX_RELEASES: dict[Version, Version] = {
    **{(7, minor): (11, minor) for minor in range(9)},
    **{(8, minor): (12, minor + (minor > 5)) for minor in range(9)},
    **{(9, minor): (13, minor) for minor in range(10)},
}
FIRST_DRIVER_WITH_ZSTD: Version = (12, 4)
# From then on an Orin loads sm_80 and sm_86. Only diagnostics use this: flags do not rely on it.
ORIN = 87
FIRST_DRIVER_WITHOUT_TEGRA_CODE: Version = (13, 2)


class CompilerFault(NamedTuple):
    """From NVIDIA's release notes. The last release may have a patch that mends it."""

    summary: str
    first: Version
    last: Version
    gpus: tuple[int, ...] = ()  # none: any


COMPILER_FAULTS = (
    CompilerFault("before 13.3, a wgmma's input registers can be overwritten while it is in "
                  "flight, after a wait_group of 1 or more", (12, 0), (13, 2), (90,)),
    CompilerFault("from 12.8 to 13.2.1, threads can fail to reconverge under two or more nested "
                  "levels of divergence", (12, 8), (13, 2)),
    CompilerFault("from 13.0 until 13.1.1, a CuTe GEMM can silently give wrong results on the "
                  "GB202 chip, as in the RTX 5090", (13, 0), (13, 1), (120,)),
)  # fmt: skip
