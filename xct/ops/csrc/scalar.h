// The vocabulary of maths that is written once for a type T: `float` in a CUDA thread, or the lanes of simd.h.
#pragma once

#ifdef __CUDACC__
#define XCT_FN __host__ __device__ __forceinline__
#else
#include <cmath>
#define XCT_FN inline __attribute__((always_inline))
#endif

namespace xct {

constexpr float LOG2E = 1.44269504f;

XCT_FN float root(float x) { return sqrtf(x); }
XCT_FN float pow2(float x) { return exp2f(x); }

// These return `b` when either is NaN, as the x86 instructions do, so `clamp` turns NaN into `low`.
XCT_FN float lesser(float a, float b) { return a < b ? a : b; }
XCT_FN float greater(float a, float b) { return a > b ? a : b; }

}  // namespace xct
