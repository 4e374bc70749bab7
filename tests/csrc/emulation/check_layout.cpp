// Compares the emulation's layouts with CuTe's, for every value of every lane. Prints each
// difference, then the number of values compared.
#include <cstdio>
#include <cute/tensor.hpp>

#include "sm12x/mma_layout.h"

namespace {

using namespace cute;
using namespace emulation;
using Traits = MMA_Traits<SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<float_e2m1_t, float_e2m1_t, float,
                                                                  float_ue4m3_t, nvfp4::kBlock>>;

constexpr int kLanes = size(Traits::ThrID{});
constexpr int kM = size<0>(Traits::Shape_MNK{}), kN = size<1>(Traits::Shape_MNK{});

int compared = 0;

// A layout takes (lane, value) to a column-major index into a matrix with `rows` rows.
template <class Layout, class Agrees>
void compare(const char* name, Layout layout, int rows, Agrees agrees) {
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int value = 0; value < size<1>(layout); ++value, ++compared) {
      const int index = layout(lane, value);
      if (!agrees(lane, value, index % rows, index / rows)) {
        std::printf("%s: lane %d, value %d differs\n", name, lane, value);
      }
    }
  }
}

template <class Layout>
void compare_codes(const char* name, Layout layout, int rows, Holder (*holder)(int, int)) {
  compare(name, layout, rows, [&](int lane, int value, int row, int k) {
    return holder(row, k).lane == lane && holder(row, k).value == value;
  });
}

// CuTe gives a row's scales to several lanes, of which the selector picks one, and it counts a
// scale once for each value of its block.
template <class Layout>
void compare_scales(const char* name, Layout layout, int rows, Holder (*holder)(int, int, int)) {
  for (int thread_id = 0; thread_id < kLanes / rows; ++thread_id) {
    compare(name, layout, rows, [&](int lane, int value, int row, int k) {
      const Holder picked = holder(thread_id, row, k);
      return layout(picked.lane, value) == layout(lane, value) &&
             picked.value == value / Traits::SFVecSize;
    });
  }
}

}  // namespace

int main() {
  compare_codes("a", Traits::ALayout{}, kM, a_holder);
  compare_codes("b", Traits::BLayout{}, kN, b_holder);
  compare_scales("a's scales", Traits::SFALayout{}, kM, a_scale_holder);
  compare_scales("b's scales", Traits::SFBLayout{}, kN, b_scale_holder);
  compare("sums", Traits::CLayout{}, kM, [](int lane, int value, int row, int column) {
    return sum_row(lane, value) == row && sum_column(lane, value) == column;
  });
  std::printf("compared %d\n", compared);
}
