"""The rounding of the FP4 tensor cores: the simulator's, and what the tests allow for it."""

import pytest
import torch

from tests.nvfp4 import products
from tests.simulator.truth import fp4_sums
from tests.simulator.truth.fp4_sums import operand
from tests.simulator.truth.machines import Simulated

# One instruction for each block. A lane has 12 words: 4 of sums, 4 of a, 2 of b, and their scales.
PTX = """
.version 8.8
.target sm_120a
.address_size 64
.visible .entry step(.param .u64 fragments) {
  .reg .b32 %r<14>; .reg .b64 %at<2>;
  ld.param.u64 %at0, [fragments];
  mov.u32 %r12, %ctaid.x;
  mov.u32 %r13, %tid.x;
  mad.lo.s32 %r12, %r12, 32, %r13;
  mul.wide.u32 %at1, %r12, 48;
  add.s64 %at0, %at0, %at1;
  ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%at0];
  ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%at0+16];
  ld.global.v4.b32 {%r8, %r9, %r10, %r11}, [%at0+32];
  mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3
    {%r0, %r1, %r2, %r3}, {%r4, %r5, %r6, %r7}, {%r8, %r9}, {%r0, %r1, %r2, %r3},
    %r10, {0, 0}, %r11, {0, 0};
  st.global.v4.b32 [%at0], {%r0, %r1, %r2, %r3};
  ret;
}
"""
ROWS = 4096


def simulated_sums(simulator, a, b, start):
    """`start + a @ b.T` for 8 rows of b and 64 columns."""
    tile, lane = torch.arange(len(start) // 16)[:, None], torch.arange(32)
    group, thread = lane // 4, lane % 4
    row = 16 * tile + group
    sums, left, left_scales, right, right_scales = (t.view(torch.int32) for t in (start, *a, *b))
    places = [(row + half, 2 * thread + column) for half in (0, 8) for column in (0, 1)]
    words = [sums[place] for place in places]
    words += [left[row + half, thread + word] for word in (0, 4) for half in (0, 8)]
    words += [right[group, thread], right[group, thread + 4]]
    words += [left_scales[row + thread % 2 * 8, 0], right_scales[group, 0]]

    simulator.reset("12.0")
    machine = Simulated(simulator)
    fragments = machine.buffer(torch.stack(torch.broadcast_tensors(*words), -1).numpy())
    machine.launch(PTX, "step", [fragments], len(tile), 32, 1, 0)
    result = torch.empty_like(sums)
    for place, word in zip(places, torch.tensor(fragments.read()).unbind(-1), strict=False):
        result[place] = word
    return result.view(torch.float32)


KINDS = {
    "any scale": {},
    "close scales": {"scales": (0x30, 0x40)},
    "subnormal scales": {"scales": (0, 10)},
    "signed and NaN scales": {"scales": (0x70, 0x90)},
    "small codes that cancel": {"code_bits": 0x99},
}


@pytest.mark.parametrize("gpu", fp4_sums.INSTRUCTIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_one_instruction_gives_mmasims_bits(simulator, kind, gpu):
    """The simulator has one function for both GPUs' instructions."""
    a, b = operand(ROWS, 64, 1, **KINDS[kind]), operand(8, 64, 2, **KINDS[kind])
    a.data[::3, 8:24] &= 0x88  # blocks of zeros, whose scales must have no say in the alignment
    generator = torch.Generator().manual_seed(3)
    start = torch.randn(ROWS, 8, generator=generator)
    start *= 2.0 ** torch.randint(-40, 40, start.shape, generator=generator)
    start[::5] = 0
    start[1::5] = -fp4_sums.sums(gpu, a, b)[1::5]  # what is left is what was cut off
    start[2, :6] = torch.tensor([torch.inf, -torch.inf, torch.nan, -0.0, 1e-42, 3.4e38])
    actual, expected = simulated_sums(simulator, a, b, start), fp4_sums.sums(gpu, a, b, start)
    assert torch.equal(actual.view(torch.int32), expected.view(torch.int32))


def errors(k, **kind):
    """Each output's error, its fp64 value, and the sum of its terms' magnitudes."""
    a, b = (operand(8, k, seed, (0x28, 0x48), **kind) for seed in (1, 2))
    expected = products.Expected(products.from_bytes(*a), products.from_bytes(*b))
    error = (fp4_sums.sums("10.0", a, b) - expected.values).abs()
    return error, expected.values.abs(), expected.magnitudes


@pytest.mark.parametrize("k", [8192, 16384])
def test_the_tolerance_covers_terms_of_one_sign_and_is_needed(k):
    error, value, _ = errors(k, code_bits=0x77)
    share = float((error / value).max())
    assert max(2**-19, products.truncation(k) / 8) < share <= products.truncation(k)


def test_terms_of_both_signs_need_no_more_than_other_gpus_get():
    error, _, magnitudes = errors(16384)
    assert (error <= 2**-19 * magnitudes).all()
