// The plans of Hopper's dense kernels, for test_hopper_plan.py.
#include "sm90/plan.h"
#include "sm90/thin_plan.h"

using namespace nvfp4::sm90;

// Writes the tile's rows of x, the resident blocks, the slices, and the blocks of each slice.
extern "C" void plan(int64_t m, int64_t panels, int64_t k, int splits, const Capacity* capacity,
                     int64_t* out) {
  const Plan plan = make_plan<STEP>(m, panels, k, splits, *capacity);
  out[0] = kTileCosts[plan.tile].tokens;
  out[1] = plan.resident;
  out[2] = plan.split.count;
  out[3] = plan.blocks;
}

// Writes the tile's rows of x and of w, the slices, and the blocks of each slice.
extern "C" void thin_plan(int64_t m, int64_t n, int64_t k, int splits, const Capacity* capacity,
                          int64_t* out) {
  const ThinPlan plan = make_thin_plan<STEP>(m, n, k, splits, *capacity);
  out[0] = kThinCosts[plan.tile].tokens;
  out[1] = kThinCosts[plan.tile].rows;
  out[2] = plan.split.count;
  out[3] = plan.blocks;
}
