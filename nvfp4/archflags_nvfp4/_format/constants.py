"""The numbers that define NVFP4."""

BLOCK = 16  # values that share one scale

# e2m1 codes, two to a byte, the first in the low nibble.
MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
MAX_CODE = MAGNITUDES[-1]
SIGN_BIT = len(MAGNITUDES)

# e4m3 block scales.
MAX_SCALE = 448.0
NAN_SCALE = 0x7F  # every byte above it is a negative scale

AMAX_PER_GLOBAL_SCALE = MAX_CODE * MAX_SCALE
FLT_MIN, FLT_MAX = 2.0**-126, (2 - 2**-23) * 2.0**127  # fp32's normal range

# Swizzled scales come in tiles of this many rows and blocks.
TILE_ROWS, TILE_BLOCKS = 128, 4

# A search tries the e4m3 codes this far from the usual block scale, which finds the best of all.
# The usual one stays unless another is better by more than the sums' rounding.
SEARCH_OFFSETS = range(-3, 8)
SEARCH_MARGIN = 1 - 2.0**-12

RHT_SIGNS = 0xD7E8  # the random Hadamard transform negates element i if bit i is set
