"""Everything that archflags knows about GPUs, instructions and toolkits, as data.

A GPU is its compute capability as a number: 86 is 8.6 and 121 is 12.1. To add one, add a row to
`GPUS`. `scripts/check_toolkits.py` holds these tables against real toolkits.
"""

from __future__ import annotations

from typing import NamedTuple

Version = tuple[int, int]


class Feature(NamedTuple):
    """A group of instructions. A target has it if ptxas assembles one of the `probes`."""

    summary: str
    probes: tuple[str, ...]
    tensor_core: bool = False


# A probe may use the registers r (b32), d (b64), f (f32), h (b16), b (b8) and p (predicate).
_TCGEN05_MMA = (
    "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.{} [r], d, d, r, [r], [r], p;".format
)
FEATURES = {
    "cp_async": Feature(
        "asynchronous copies to shared memory (`cp.async`)",
        ("cp.async.cg.shared.global [r], [d], 16;",),
    ),
    "bf16_mma": Feature(
        "`mma.sync` on bf16",
        ("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {f,f,f,f}, {r,r,r,r}, {r,r}, "
         "{f,f,f,f};",),
        tensor_core=True,
    ),
    "fp8_mma": Feature(
        "`mma.sync` and `cvt` on e4m3",
        ("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {f,f,f,f}, {r,r,r,r}, {r,r}, "
         "{f,f,f,f}; cvt.rn.satfinite.e4m3x2.f32 h, f, f;",),
        tensor_core=True,
    ),
    "tma": Feature(
        "the tensor memory accelerator (`cp.async.bulk.tensor`)",
        ("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [d, {r}], [r];",),
    ),
    "wgmma": Feature(
        "Hopper's warpgroup MMA (`wgmma.mma_async`)",
        ("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {f,f,f,f}, d, d, p, 1, 1, 0, 0;",),
        tensor_core=True,
    ),
    "fp4_cvt": Feature(
        "`cvt` to and from e2m1x2",
        ("cvt.rn.satfinite.e2m1x2.f32 b, f, f; cvt.rn.f16x2.e2m1x2 r, b;",),
    ),
    "fp4_cvt_stochastic": Feature(
        "`cvt.rs` to e2m1x4, with stochastic rounding",
        ("cvt.rs.satfinite.e2m1x4.f32 h, {f,f,f,f}, r;",),
    ),
    "tcgen05": Feature(
        "tensor memory and its NVFP4 MMA (`tcgen05`)",
        # CUDA 12.8 knows only the second spelling, and family targets only the first.
        (_TCGEN05_MMA("block16"), _TCGEN05_MMA("scale_vec::4X")),
        tensor_core=True,
    ),
    "nvfp4_mma_sync": Feature(
        "block-scaled NVFP4 `mma.sync`",
        ("mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X"
         ".f32.e2m1.e2m1.f32.ue4m3 {f,f,f,f}, {r,r,r,r}, {r,r}, {f,f,f,f}, r, {0,0}, r, {0,0};",),
        tensor_core=True,
    ),
}  # fmt: skip

# A GPU computes natively in a number format if it has any one of these features. None: any GPU.
FORMATS = {
    "int4": (),
    "fp8": ("fp8_mma",),
    "fp8_blockwise": ("tma",),  # the kernels that scale by block are written for Hopper and later
    "nvfp4": ("tcgen05", "nvfp4_mma_sync"),
    "mxfp4": ("tcgen05", "nvfp4_mma_sync"),
}

TOOLKITS: tuple[Version, ...] = (
    (12, 6), (12, 8), (12, 9), (13, 0), (13, 1), (13, 2), (13, 3), (13, 4), (13, 5),
)  # fmt: skip
FIRST_TOOLKIT_ON_PYPI: Version = (13, 0)
FIRST_TOOLKIT_WITH_FAMILIES: Version = (12, 9)
FIRST_GPU_WITH_A = 90
FIRST_GPU_WITH_F = 100
# What a block may use on any GPU, without opting in.
BASELINE_SHARED_KIB = 48


class Gpu(NamedTuple):
    """One compute capability. `a` targets have all three sets of features, `f` the first two."""

    shared_kib: int  # the most shared memory that a block can opt in to
    plain: tuple[str, ...] = ()
    family: tuple[str, ...] = ()
    specific: tuple[str, ...] = ()
    since: Version = TOOLKITS[0]
    until: Version = TOOLKITS[-1]
    tegra: bool = False  # Tegra and desktop parts share no machine code
    with_grace: bool = False  # it is sold only on one chip with an Arm processor
    renamed: int | None = None  # the number that later toolkits give the same GPU
    # Comma-separated, best known first, as NVIDIA's tables and its driver spell them. A variant
    # (Ti, Laptop, SXM) needs no name of its own. A name that two chips share stands in both rows.
    products: str = ""


_AMPERE = ("cp_async", "bf16_mma")
_ADA = (*_AMPERE, "fp8_mma")
_HOPPER = (*_ADA, "tma")
_SM10X = ("fp4_cvt", "tcgen05")
_SM12X = ("fp4_cvt", "nvfp4_mma_sync")
_STOCHASTIC = ("fp4_cvt_stochastic",)

GPUS = {
    50: Gpu(48, until=(12, 9),
            products="GTX 750, Quadro K2200, Quadro K1200, Quadro K620, GTX 745, GTX 850M, "
                     "GTX 860M, GTX 950M, GTX 960M, 840M, 930M, 940M, 920MX, 930MX, 940MX, "
                     "MX110, MX130, Tesla M10, Quadro M1000M, Quadro M2000M, Quadro M1200, "
                     "Quadro M620"),
    52: Gpu(48, until=(12, 9),
            products="Tesla M60, Tesla M40, GTX 980, GTX 970, GTX 960, GTX 950, GTX TITAN X, "
                     "Quadro M6000, GTX 965M, GTX 970M, GTX 980M, Tesla M4, Tesla M6, "
                     "Quadro M5000, Quadro M4000, Quadro M2000, Quadro M2200"),
    53: Gpu(48, until=(12, 9), tegra=True,
            products="Jetson Nano, Jetson TX1, Tegra X1"),
    60: Gpu(48, until=(12, 9), products="Tesla P100, Quadro GP100"),
    61: Gpu(48, until=(12, 9),
            products="Tesla P40, Tesla P4, GTX 1080, GTX 1070, GTX 1060, GTX 1050, TITAN Xp, "
                     "TITAN X, Quadro P6000, Quadro P5000, Quadro P4000, Quadro P2000, "
                     "Quadro P1000, GT 1030, GT 1010, MX150, MX230, MX250, MX330, MX350, "
                     "Tesla P6, P102-100, P104-100, P106-100, Quadro P5200, Quadro P4200, "
                     "Quadro P3200, Quadro P3000, Quadro P2200, Quadro P620, Quadro P600, "
                     "Quadro P520, Quadro P500, Quadro P400"),
    62: Gpu(48, until=(12, 9), tegra=True,
            products="Jetson TX2, Tegra X2"),
    70: Gpu(96, until=(12, 9),
            products="V100, TITAN V, Quadro GV100, Tesla PG500-216, Tesla PG503-216"),
    72: Gpu(96, until=(12, 9), tegra=True, products="Jetson AGX Xavier, Jetson Xavier NX"),
    75: Gpu(64,
            products="T4, RTX 2080, RTX 2070, RTX 2060, GTX 1650, TITAN RTX, Quadro RTX 8000, "
                     "Quadro RTX 6000, Quadro RTX 5000, Quadro RTX 4000, T1000, T600, T400, "
                     "GTX 1660, GTX 1630, MX450, MX550, Quadro RTX 3000, Quadro T2000, "
                     "Quadro T1000, T1200, T550, T500, CMP 30HX, CMP 40HX, CMP 50HX"),
    80: Gpu(163, _AMPERE,
            products="A100, A30, A800, AX800, PG509-210, PG506-232"),
    86: Gpu(99, _AMPERE,
            products="A10, RTX 3090, RTX 3080, RTX 3070, RTX 3060, RTX 3050, A40, A16, A2, "
                     "RTX A6000, RTX A5000, RTX A4000, RTX A3000, RTX A2000, A10M, RTX 2050, "
                     "MX570, MX570 A, RTX A5500, RTX A4500, RTX A4000H, RTX A1000, RTX A500, "
                     "RTX A400, CMP 70HX, CMP 90HX"),
    87: Gpu(163, _AMPERE, tegra=True, products="Jetson AGX Orin, Jetson Orin NX, Jetson Orin Nano"),
    88: Gpu(99, _AMPERE, since=(13, 0)),
    89: Gpu(99, _ADA,
            products="L40S, RTX 4090, RTX 4080, RTX 4070, RTX 4060, RTX 4050, L40, L4, "
                     "RTX 6000 Ada, RTX 5000 Ada, RTX 4500 Ada, RTX 4000 Ada, RTX 2000 Ada, L20, "
                     "L2, RTX 3050 A, RTX 5880 Ada, RTX 3500 Ada, RTX 3000 Ada, RTX 2000E Ada, "
                     "RTX 1000 Ada, RTX 500 Ada"),
    90: Gpu(227, _HOPPER, specific=("wgmma",),
            products="H100, H200, GH200, H800, H20"),
    100: Gpu(227, _HOPPER, _SM10X, _STOCHASTIC, since=(12, 8), products="B200, GB200"),
    101: Gpu(227, _HOPPER, _SM10X, since=(12, 8), until=(12, 9), tegra=True, renamed=110),
    103: Gpu(227, _HOPPER, _SM10X, _STOCHASTIC, since=(12, 9), products="B300, GB300"),
    107: Gpu(227, _HOPPER, _SM10X, _STOCHASTIC, since=(13, 4)),
    110: Gpu(227, _HOPPER, _SM10X, since=(13, 0), tegra=True,
             products="Jetson AGX Thor, Jetson T5000, Jetson T4000"),
    120: Gpu(99, _HOPPER, _SM12X, since=(12, 8),
             products="RTX 5090, RTX PRO 6000, RTX 5080, RTX 5070, RTX 5060, RTX 5050, "
                      "RTX PRO 5000, RTX PRO 4500, RTX PRO 4000, RTX PRO 2000, RTX 6000D, "
                      "RTX PRO 3000, RTX PRO 1000, RTX PRO 500"),
    121: Gpu(99, _HOPPER, _SM12X, since=(12, 9), with_grace=True,
             products="DGX Spark, GB10, GB10 (DGX Spark)"),
}  # fmt: skip

# GPUs that no recorded toolkit compiles for: the last release that did, and their products.
RETIRED_GPUS: dict[int, tuple[Version, str]] = {
    20: ((8, 0),
         "Tesla C2050, Tesla C2070, Tesla C2075, Tesla M2090, GTX 470, GTX 480, GTX 570, "
         "GTX 580, GTX 590, Quadro 4000, Quadro 5000, Quadro 6000"),
    21: ((8, 0),
         "GTX 460, GTX 550, GTX 560, GT 610, GT 730, Quadro 2000"),
    30: ((10, 2),
         "Tesla K10, GTX 680, GTX 650, GTX 660, GTX 670, GTX 690, GTX 760, GTX 770, GTX 860M, "
         "GT 650M, GT 740, GT 750M, GRID K520, Quadro K420, Quadro K600, Quadro K2000, "
         "Quadro K4000, Quadro K4200, Quadro K5000"),
    32: ((10, 2),
         "Jetson TK1"),
    35: ((11, 8),
         "Tesla K40, GTX TITAN, GTX TITAN Black, GTX TITAN Z, GTX 780, GT 710, GT 730, 920M, "
         "Tesla K40m, Tesla K40c, Tesla K20, Tesla K20m, Tesla K20c, Tesla K20X, Tesla K20Xm, "
         "Quadro K5200, Quadro K6000"),
    37: ((11, 8),
         "Tesla K80"),
}  # fmt: skip


# The names of torch.utils.cpp_extension, with its expansions, and our own default.
NAMED_LISTS = {
    "Kepler": "3.5+PTX",
    "Kepler+Tesla": "3.7",
    "Maxwell": "5.0 5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0 6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
    "Blackwell+Tegra": "11.0",
    "Rubin": "10.7+PTX",
    "common": "7.5 8.0 8.6 8.9 9.0 10.0 12.0+PTX",
}
