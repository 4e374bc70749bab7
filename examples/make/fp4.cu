#include "fill.cuh"

const char* run_fp4() { return fill(6.0f); }
