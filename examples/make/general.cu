#include "fill.cuh"

const char* run_general() { return fill(1.0f); }
