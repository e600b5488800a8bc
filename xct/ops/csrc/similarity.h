// SSIM in one pixel, and the gradient of L1 + weight * (1 - SSIM) there, for any number type T (see scalar.h).
// Twin: xct.ops.reference.ssim.
#pragma once

#include "scalar.h"

namespace xct {

// A Gaussian of sigma 1.5.
constexpr int RADIUS = 5;
constexpr float WINDOW[2 * RADIUS + 1] = {0.00102838008f, 0.00759875814f, 0.0360007721f, 0.109360690f,
                                          0.213005538f,   0.266011725f,   0.213005538f,  0.109360690f,
                                          0.0360007721f,  0.00759875814f, 0.00102838008f};

template <class T>
struct Similarity {
    T value, slopes[3];  // the gradient in x is blur(slopes[0]) + x * blur(slopes[1]) + y * blur(slopes[2])

    // The four quantities whose means in the window SSIM needs.
    XCT_FN static void terms(T x, T y, T* out) { out[0] = x, out[1] = y, out[2] = x * x + y * y, out[3] = x * y; }

    XCT_FN explicit Similarity(const T* m) {
        constexpr float C1 = 1e-4f, C2 = 9e-4f;
        const T product = m[0] * m[1], squares = m[0] * m[0] + m[1] * m[1];
        const T a = 2.f * product + C1, b = 2.f * (m[3] - product) + C2, p = squares + C1, q = m[2] - squares + C2;
        const T inverse = 1.f / (p * q);
        value = a * b * inverse;
        slopes[0] = 2.f * inverse * (m[1] * (b - a) + m[0] * value * (p - q));
        slopes[1] = -2.f * value * p * inverse;
        slopes[2] = 2.f * a * inverse;
    }

    XCT_FN static T loss_gradient(T x, T y, const T* blurred_slopes, float weight) {
        return sign(x - y) - weight * (blurred_slopes[0] + blurred_slopes[1] * x + blurred_slopes[2] * y);
    }
};

}  // namespace xct
