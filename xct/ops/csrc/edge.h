// The maths of the edge-following prior in one cell, for any number type T (see scalar.h).
#pragma once

#include "scalar.h"

namespace xct {

// A lower-triangular matrix M. The prior charges |M g| for a gradient g.
template <class T>
struct Metric {
    T xx, yx, yy, zx, zy, zz;

    // From a structure tensor J, stored in the same order: M'M = (I + J)^-1, by Cholesky's method. A gradient
    // across an edge is then cheap, and one along it costs as much as in a flat region.
    XCT_FN static Metric from_structure(const Metric& j) {
        const T one = 1.f - T{}, a = 1.f / root(1.f + j.xx), b = j.yx * a, d = j.zx * a;
        const T c = 1.f / root(greater(1.f + j.yy - b * b, one)), e = (j.zy - d * b) * c;
        const T f = 1.f / root(greater(1.f + j.zz - d * d - e * e, one));
        return {a, -b * a * c, c, (b * e * c - d) * a * f, -e * c * f, f};
    }

    // Moves the dual p up the gradient g and back into the unit ball, then replaces g by M'p.
    XCT_FN void ascend(T g[3], T p[3], float rate) const {
        p[0] += rate * (xx * g[0]);
        p[1] += rate * (yx * g[0] + yy * g[1]);
        p[2] += rate * (zx * g[0] + zy * g[1] + zz * g[2]);
        const T shrink = 1.f / root(greater(p[0] * p[0] + p[1] * p[1] + p[2] * p[2], 1.f - T{}));
        for (int k = 0; k < 3; ++k) p[k] *= shrink;
        g[0] = xx * p[0] + yx * p[1] + zx * p[2];
        g[1] = yy * p[1] + zy * p[2];
        g[2] = zz * p[2];
    }
};

}  // namespace xct
