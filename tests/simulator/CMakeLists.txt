# The simulator, as a library that stands in for libcudart. It is for tests, and installs nothing.
cmake_minimum_required(VERSION 3.24)
project(archflags_simulator LANGUAGES CXX)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(simulator SHARED ${sources})
target_compile_features(simulator PRIVATE cxx_std_20)
target_include_directories(simulator SYSTEM PRIVATE "${CUDA_INCLUDE_DIR}")
target_include_directories(simulator PRIVATE ../csrc/emulation/include ../../csrc ../../csrc/include)
target_precompile_headers(simulator PRIVATE <algorithm> <bitset> <cmath> <deque> <functional> <map>
  <memory> <memory_resource> <string> <vector>)

# No product may be fused with a sum. The rest lets the loops over a warp's lanes vectorise.
target_compile_options(simulator PRIVATE -Wall -ffp-contract=off -fno-strict-aliasing
  -O2 -march=native -fvect-cost-model=dynamic -fopenmp-simd -fno-math-errno -fno-trapping-math
  -fno-semantic-interposition)

# Symbol versions keep these functions apart from those of a real runtime that torch has loaded.
target_link_options(simulator PRIVATE LINKER:--default-symver LINKER:-Bsymbolic LINKER:--no-undefined)
