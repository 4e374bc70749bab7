// The floating-point formats, converted by the host code of NVIDIA's own headers.
#pragma once

#include "decoder.h"

namespace sim {

// Of one value in the low bits. Every format fits a float exactly.
float widen(Type type, uint64_t bits);

// To nearest. The 4-bit and 8-bit formats saturate.
uint64_t narrow(Type type, double value);

}  // namespace sim
