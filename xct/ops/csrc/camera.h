// What a view shows where a voxel lands, for any number type T (see scalar.h). Twin: xct.ops.reference.smear.
#pragma once

#include "scalar.h"

namespace xct {

// Takes (i, j, k, 1) to (col * depth, row * depth, depth).
struct Camera {
    float col[4], row[4], depth[4];

    // The bilinear value of an image [col, row], zero outside it. `by_depth` divides by the depth squared.
    template <class T>
    XCT_FN T sample(const float* image, int cols, int rows, int i, int j, T k, bool by_depth) const {
        const auto at = [&](const float* m) { return m[0] * i + m[1] * j + m[3] + m[2] * k; };
        const T inverse = 1.f / at(depth), x = clamp(at(col) * inverse, -2, cols), y = clamp(at(row) * inverse, -2, rows);
        T total{};
        for (int corner = 0; corner < 4; ++corner) {
            const T c = round_down(x) + float(corner / 2), r = round_down(y) + float(corner % 2);
            const auto inside = (c >= 0.f) & (c < float(cols)) & (r >= 0.f) & (r < float(rows));
            const T weight = (1.f - magnitude(x - c)) * (1.f - magnitude(y - r));
            total += inside ? weight * gather(image, inside ? to_int(c) * rows + to_int(r) : to_int(T{})) : T{};
        }
        return by_depth ? total * inverse * inverse : total;
    }
};

}  // namespace xct
