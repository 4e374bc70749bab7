"""Block-scaled products for Triton to compile, which needs no GPU. They go to a JSON file.

Triton chooses every descriptor, swizzle and place in tensor memory, and its authors test those on
Blackwell. Each kernel computes one tile, `a @ b.T` in fp32.
"""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia import blackwell

K = tl.constexpr(512)


@triton.jit
def _tile(pointer, rows: tl.constexpr, step, width: tl.constexpr, stride: tl.constexpr):
    return pointer + tl.arange(0, rows)[:, None] * stride + step * width + tl.arange(0, width)


@triton.jit
def through_registers(
    a, b, a_scales, b_scales, out, M: tl.constexpr, N: tl.constexpr, STEP: tl.constexpr
):
    sums = tl.zeros((M, N), tl.float32)
    for step in tl.range(K // STEP, num_stages=1):
        sums = tl.dot_scaled(
            tl.load(_tile(a, M, step, STEP // 2, K // 2)),
            tl.load(_tile(a_scales, M, step, STEP // 16, K // 16)),
            "e2m1",
            tl.load(_tile(b, N, step, STEP // 2, K // 2)).T,
            tl.load(_tile(b_scales, N, step, STEP // 16, K // 16)),
            "e2m1",
            sums,
        )
    tl.store(_tile(out, M, 0, N, N), sums)


@gluon.jit
def _fetch(map, at, landed):
    tile = gl.allocate_shared_memory(map.dtype, map.block_shape, map.layout)
    blackwell.tma.async_load(map, at, landed, tile, multicast=gl.num_ctas() == 2)
    return tile


@gluon.jit
def _to_tensor_memory(scales, rows: gl.constexpr, step: gl.constexpr, blocks: gl.constexpr):
    matrix = scales.reshape((rows // 128, step // 64, 32, 4, 4)).permute((0, 3, 2, 1, 4))
    layout: gl.constexpr = blackwell.TensorMemoryScalesLayout(blocks)
    held = blackwell.allocate_tensor_memory(scales.dtype, (rows, step // 16), layout)
    blackwell.tcgen05_copy(matrix.reshape((rows, step // 16)), held)
    return held


@gluon.jit
def through_tma(
    a, b, a_scales, b_scales, out, M: gl.constexpr, N: gl.constexpr, STEP: gl.constexpr
):
    pair: gl.constexpr = M == 256
    split: gl.constexpr = ((1, 0),) if pair else ()
    whole: gl.constexpr = ((0, 0),) if pair else ()
    landed, summed = (
        blackwell.mbarrier.allocate_mbarrier(two_ctas=pair),
        blackwell.mbarrier.allocate_mbarrier(),
    )
    blackwell.mbarrier.init(landed, 1)
    blackwell.mbarrier.init(summed, 1)
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, N), 1, split, pair)
    sums = blackwell.allocate_tensor_memory(gl.float32, (M, N), layout)
    blackwell.fence_async_shared(cluster=pair)  # the allocator wrote where the tiles will be
    for step in range(K // STEP):
        codes: gl.constexpr = a.nbytes_per_cta + b.nbytes_per_cta
        blackwell.mbarrier.expect(landed, codes + a_scales.nbytes_per_cta + b_scales.nbytes_per_cta)
        left, right = (
            _fetch(a, [0, step * STEP // 2], landed),
            _fetch(b, [0, step * STEP // 2], landed),
        )
        left_scales = _fetch(a_scales, [0, step * STEP // 64, 0, 0], landed)
        right_scales = _fetch(b_scales, [0, step * STEP // 64, 0, 0], landed)
        blackwell.mbarrier.wait(landed, step % 2)
        blackwell.tcgen05_mma_scaled(
            left,
            right.permute((1, 0)),
            sums,
            _to_tensor_memory(left_scales, M, STEP, split),
            _to_tensor_memory(right_scales, N, STEP, whole),
            "e2m1",
            "e2m1",
            use_acc=step > 0,
            multicast=pair,
            mbarriers=[summed],
        )
        blackwell.mbarrier.wait(summed, step % 2, deps=[left, right, left_scales, right_scales])
    values = sums.load()
    rows = gl.arange(0, M, gl.SliceLayout(1, values.type.layout))
    cols = gl.arange(0, N, gl.SliceLayout(0, values.type.layout))
    gl.store(out + rows[:, None] * N + cols[None, :], values)


def _maps(m, n, step):
    """The types of the four tensor maps. The scales are swizzled, so a tile of them is 2 x 256."""
    pair = m == 256
    for rows in m, n:
        box = [rows, step // 2]
        blocks = [[1, 0]] if pair else None
        layout = gl.NVMMASharedLayout.get_default_for(box, gl.uint8, cga_layout=blocks)
        yield f"tensordesc<u8{box},{layout!r}>"
    for rows, split in (m, 1), (n, 0):
        layout = gl.NVMMASharedLayout(0, 8, 4, cga_layout=[[split, 0, 0, 0]] if pair else [])
        yield f"tensordesc<fp8e4nv{[rows // 128, step // 64, 2, 256]},{layout!r}>"


def compiled(kernel, capability, m, n, step):
    has_maps, blocks = kernel is through_tma, 2 if m == 256 else 1
    types = _maps(m, n, step) if has_maps else ("*u8", "*u8", "*fp8e4nv", "*fp8e4nv")
    constants = {"M": m, "N": n, "STEP": step}
    types = [*types, "*fp32", *["constexpr"] * 3]
    aligned = {(i,): [["tt.divisibility", 16]] for i, each in enumerate(types) if each[0] == "*"}
    signature = dict(zip(kernel.arg_names, types, strict=True))
    source = (GluonASTSource if has_maps else ASTSource)(kernel, signature, constants, aligned)
    result = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_ctas": blocks})
    return {
        "name": result.name,
        "ptx": result.asm["ptx"],
        "capability": capability,
        "shape": (m, n, K.value),
        "blocks": blocks,
        "threads": 32 * result.metadata.num_warps,
        "shared": result.metadata.shared,
        "maps": result.metadata.tensordesc_meta,
    }


if __name__ == "__main__":
    kernels = {
        "sm100, through registers": compiled(through_registers, 100, 128, 128, 128),
        "sm100, one SM": compiled(through_tma, 100, 128, 128, 64),
        "sm100, one SM, wide": compiled(through_tma, 100, 128, 256, 256),
        "sm100, two SMs": compiled(through_tma, 100, 256, 256, 256),
        "sm120": compiled(through_registers, 120, 32, 32, 128),
    }
    Path(sys.argv[1]).write_text(json.dumps(kernels))
