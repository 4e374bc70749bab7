// The loops over a tile's columns are innermost and have no branches, so that they vectorise.
#include "rounding.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "formats.h"

namespace sim {
namespace {

template <class T>
using Columns = T[kTileColumns];
using Floats __attribute__((vector_size(sizeof(Columns<float>)))) = float;

// The power of two that a value's exponent stands for, and 0 for a zero, which has no say.
float power_of(float value, float least_normal) {
  const float power = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7F800000);
  return value == 0 ? 0 : std::max(power, least_normal);
}

float toward_zero(double value) {
  const float nearest = value;
  const bool too_far = std::abs(double{nearest}) > std::abs(value) && std::abs(value) < 0x1p128;
  return to_float(to_bits(std::bit_cast<float>(std::bit_cast<uint32_t>(nearest) - too_far)));
}

// `powers` holds the largest among the terms. Each keeps kBits bits below the largest of all.
template <int kBits, class Term, int kTerms>
void accumulate(const Columns<Term> (&terms)[kTerms], const Columns<Term>& powers, float* sums) {
  constexpr double kLeast = 0x1p-300, kMost = 0x1p300;  // so that zeros and NaNs need no case
  Columns<double> units, per_unit, totals;
#pragma omp simd simdlen(8)
  for (int n = 0; n < kTileColumns; ++n) {
    const double power = std::max<double>(powers[n], power_of(sums[n], FLT_MIN));
    units[n] = std::min(std::max(power, kLeast), kMost) / (uint64_t{1} << kBits);
    per_unit[n] = 1 / units[n];
    totals[n] = std::trunc(sums[n] * per_unit[n]);
  }
#pragma GCC unroll 4
  for (const Columns<Term>& term : terms) {
#pragma omp simd simdlen(8)
    for (int n = 0; n < kTileColumns; ++n) totals[n] += std::trunc(term[n] * per_unit[n]);
  }
#pragma omp simd simdlen(8)
  for (int n = 0; n < kTileColumns; ++n) sums[n] = toward_zero(totals[n] * units[n] + 0.0);
}

template <int kBits>
std::array<float, 1 << kBits> values_of_format() {
  std::array<float, 1 << kBits> values;
  for (size_t bits = 0; bits < values.size(); ++bits) {
    values[bits] = widen({Type::kFloat, kBits}, bits);
  }
  return values;
}

constexpr int kBlock = 16, kBlocks = 4;

// A tile's width of rows, side by side.
struct Nvfp4Tile {
  explicit Nvfp4Tile(const Nvfp4Row* rows) {
    static const auto kCodes = values_of_format<4>();
    static const auto kScales = values_of_format<8>();
    for (int n = 0; n < kTileColumns; ++n) {
      blank[n] = true;
      for (int block = 0; block < kBlocks; ++block) {
        uint64_t word;
        std::memcpy(&word, rows[n].codes + block * sizeof word, sizeof word);
#pragma GCC unroll 16
        for (int k = 0; k < kBlock; ++k) codes[block][k][n] = kCodes[word >> 4 * k & 0xF];
        const uint64_t used = (word | word >> 1 | word >> 2) & 0x1111111111111111;
        nonzero[block][n] = used | used >> 31;
        scales[block][n] = kScales[rows[n].scales[block] & 0x7F];
        powers[block][n] = power_of(scales[block][n], 0x1p-6);
        blank[n] &= used == 0 && !std::isnan(scales[block][n]);
        finite &= !std::isnan(scales[block][n]);
      }
    }
  }

  Floats codes[kBlocks][kBlock];
  Columns<float> scales[kBlocks], powers[kBlocks];
  Columns<uint32_t> nonzero[kBlocks];  // a bit for each code
  Columns<bool> blank;                 // every value of the row is zero
  bool finite = true;
};

// A block's 16 products are added exactly, and make one term with its scales' exponents.
void multiply_tiles(const Nvfp4Tile& a, const Nvfp4Tile& b, float* sums, int stride) {
  for (int m = 0; m < kTileColumns; ++m) {
    if (a.blank[m] && b.finite) {  // most of a tile is padding in a small problem
      for (int n = 0; n < kTileColumns; ++n) sums[m * stride + n] += 0.f;
      continue;
    }
    Floats products[kBlocks] = {};
    for (int k = 0; k < kBlock; ++k) {
#pragma GCC unroll 4
      for (int block = 0; block < kBlocks; ++block) {
        products[block] += a.codes[block][k][m] * b.codes[block][k];
      }
    }
    Columns<float> terms[kBlocks], powers = {};
#pragma GCC unroll 4
    for (int block = 0; block < kBlocks; ++block) {
#pragma omp simd simdlen(8)
      for (int n = 0; n < kTileColumns; ++n) {
        terms[block][n] = products[block][n] * a.scales[block][m] * b.scales[block][n];
        const float power = a.powers[block][m] * b.powers[block][n];
        const bool counts = a.nonzero[block][m] & b.nonzero[block][n];
        powers[n] = counts & (power > powers[n]) ? power : powers[n];
      }
    }
    accumulate<35>(terms, powers, sums + m * stride);
  }
}

}  // namespace

void multiply_nvfp4(const Nvfp4Row* a, int rows, const Nvfp4Row* b, int columns, float* sums,
                    int stride) {
  static std::vector<Nvfp4Tile> left;
  left.clear();
  for (int m = 0; m < rows; m += kTileColumns) left.emplace_back(a + m);
  for (int n = 0; n < columns; n += kTileColumns) {
    const Nvfp4Tile right(b + n);
    for (int m = 0; m < rows; m += kTileColumns) {
      multiply_tiles(left[m / kTileColumns], right, sums + m * stride + n, stride);
    }
  }
}

void multiply_halves(const HalfRow* a, const HalfRow* b, float least_normal, float* sums) {
  constexpr int kDepth = std::size(HalfRow{});
  Columns<double> values[kDepth], value_powers[kDepth];
  for (int k = 0; k < kDepth; ++k) {
    for (int n = 0; n < kTileColumns; ++n) {
      values[k][n] = b[n][k], value_powers[k][n] = power_of(b[n][k], least_normal);
    }
  }
  for (int m = 0; m < 16; ++m) {
    Columns<double> terms[kDepth], powers = {};
    for (int k = 0; k < kDepth; ++k) {
      const double power = power_of(a[m][k], least_normal);
#pragma omp simd simdlen(8)
      for (int n = 0; n < kTileColumns; ++n) {
        terms[k][n] = a[m][k] * values[k][n];
        powers[n] = std::max(powers[n], power * value_powers[k][n]);
      }
    }
    accumulate<25>(terms, powers, sums + m * kTileColumns);
  }
}

}  // namespace sim
