// Which lane of a warp holds what in mma.sync. test_mma_layout.py holds every entry against CuTe.
#pragma once

namespace sim {

// A word of an operand: 8 codes of 4 bits, or two values of 16. Each row has 8 words.
struct Word {
  int row, word;
};

constexpr Word a_word(int lane, int index) {
  return {lane / 4 + index % 2 * 8, lane % 4 + index / 2 * 4};
}
constexpr Word b_word(int lane, int index) { return {lane / 4, lane % 4 + index * 4}; }
constexpr Word sum_word(int lane, int index) {
  return {lane / 4 + index / 2 * 8, lane % 4 * 2 + index % 2};
}

// The lane whose register holds a row's four scales. `thread` is the instruction's thread-id, which
// picks a pair of lanes in each quad for a, and one lane for b.
constexpr int a_scale_lane(int row, int thread) { return row % 8 * 4 + 2 * thread + row / 8; }
constexpr int b_scale_lane(int row, int thread) { return row * 4 + thread; }

}  // namespace sim
