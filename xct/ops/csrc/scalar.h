// The vocabulary of maths that is written once for a type T: `float` in a CUDA thread, or the lanes of simd.h.
#pragma once

#include <cmath>

#ifdef XCT_CUDA
#define XCT_FN __device__ __forceinline__
#else
#define XCT_FN inline __attribute__((always_inline))
#endif

namespace xct {

constexpr float LOG2E = 1.44269504f;

XCT_FN float root(float x) { return sqrtf(x); }
XCT_FN float pow2(float x) { return exp2f(x); }
XCT_FN float magnitude(float x) { return fabsf(x); }
XCT_FN float round_down(float x) { return floorf(x); }
XCT_FN int to_int(float x) { return int(x); }
XCT_FN float gather(const float* p, int i) { return p[i]; }

// These return `b` when either is NaN, as the x86 instructions do, so `clamp` turns NaN into `low`.
XCT_FN float lesser(float a, float b) { return a < b ? a : b; }
XCT_FN float greater(float a, float b) { return a > b ? a : b; }
XCT_FN float clamp(float x, float low, float high) { return lesser(greater(x, low), high); }

template <class T>
XCT_FN T sign(T x) {
    return x > 0.f ? 1.f - T{} : x < 0.f ? -1.f - T{} : T{};
}

// The shape of an array [x, y, z].
struct Size {
    int along[3];
    XCT_FN int operator[](int axis) const { return along[axis]; }
    XCT_FN long long count() const { return at(along[0], 0, 0); }
    XCT_FN long long at(int i, int j, int k) const { return ((long long)i * along[1] + j) * along[2] + k; }
};

}  // namespace xct
