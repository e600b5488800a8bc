// The maths of one radiative Gaussian and its derivatives, for any number type T (see scalar.h).
// Twin: xct_r2_gaussian.reference.
#pragma once

#ifdef XCT_CUDA
#include "pose.cuh"
#else
#include "pose.h"
#endif

namespace xct {

// height * exp(-(dx^2 / variance + (dy - slope * dx)^2 / thickness) / 2), where (dx, dy) is taken from (x, y).
template <class T>
struct Footprint {
    T x, y, height, variance, slope, thickness;

    // The covariance is the Gram matrix of a and b, plus `blur` on its diagonal. Lagrange's identity gives a
    // determinant that cannot cancel to a negative number.
    XCT_FN void shape(const Vec3<T>& a, const Vec3<T>& b, float blur) {
        const Vec3<T> normal = a.cross(b);
        variance = a.dot(a) + blur;
        const T inverse = 1.f / variance;
        slope = a.dot(b) * inverse;
        thickness = (normal.dot(normal) + blur * (variance + b.dot(b))) * inverse;
    }

    // At unit height, the value is pow2(across() * dx^2 + down() * (dy - slope * dx)^2).
    XCT_FN T across() const { return -0.5f * LOG2E / variance; }
    XCT_FN T down() const { return -0.5f * LOG2E / thickness; }
    XCT_FN T tallness() const { return thickness + slope * slope * variance; }  // the variance in y

    // Whether float32 can draw it over `extent` pixels. Every comparison fails for NaN.
    XCT_FN auto is_sound(T extent) const { return (lesser(thickness, variance) > 1e-20f) & (extent + magnitude(height) < 1e30f); }
};

// Sums over pixels of the loss's gradient, times the footprint at unit height, times 1, dx, e, dx^2, dx e and e^2,
// where e = dy - slope * dx. In these sheared coordinates thin footprints lose no precision.
template <class T>
struct Moments {
    T one, x, e, xx, xe, ee;

    // From the sums with factors of 1, e and e^2 down one column.
    XCT_FN static Moments of_column(T dx, T one, T e, T ee) { return {one, dx * one, e, dx * dx * one, dx * e, ee}; }
};

// The score of density control: the length of the gradient in a footprint's centre, per half detector.
template <class T>
XCT_FN T pull_strength(T x, T y, int rows, int cols) {
    x *= 0.5f * cols, y *= 0.5f * rows;
    return root(x * x + y * y);
}

// A Gaussian as one view sees it: the line integrals of its local affine image.
template <class T>
struct Splat {
    Footprint<T> footprint;
    T depth, path;           // path: height per unit density
    Vec3<T> du, dv, a, b;    // the gradients of col and row in space, and in the Gaussian's whitened frame
    Vec3<T> ray;             // du x dv
    Mat3<T> axes;

    XCT_FN Splat(const Gaussian<T>& g, const Projection& view) : axes(axes_of(g)) {
        const Landing<T> at = land(g.mean, view);
        footprint.x = at.x, footprint.y = at.y, depth = at.depth, du = at.du, dv = at.dv;
        ray = du.cross(dv);
        a = axes.transposed_times(du), b = axes.transposed_times(dv);
        footprint.shape(a, b, view.blur);
        // The rectifying factor is what keeps the Gaussian's mass: |ray| is pixels per unit area across the ray.
        const T spread = root(ray.dot(ray) / (footprint.variance * footprint.thickness));
        path = view.rectified ? 2.50662827f * spread * g.scale.x * g.scale.y * g.scale.z : 1.f - T{};
        footprint.height = g.density * path;
    }

    // The loss's gradient in the Gaussian, and (pull_x, pull_y) in the footprint's centre alone.
    XCT_FN Gaussian<T> gradient(const Gaussian<T>& g, const Projection& view, const Moments<T>& m, T& pull_x,
                                T& pull_y) const {
        const Footprint<T>& f = footprint;
        const T px = 1.f / f.variance, pe = 1.f / f.thickness, mass = view.rectified ? f.height * m.one : T{};
        pull_y = f.height * pe * m.e;
        pull_x = f.height * px * m.x - f.slope * pull_y;

        const T xx = px * (f.height * px * m.xx - mass), ee = pe * (f.height * pe * m.ee - mass);
        const T xe = f.height * px * pe * m.xe;
        const Vec3<T> e = b - a * f.slope, d_b = a * xe + e * ee, d_a = a * xx + e * xe - d_b * f.slope;

        Gaussian<T> out;
        const Vec3<T> inverse_scale = g.scale.inverse(), d_ju = d_a * g.scale, d_jv = d_b * g.scale;
        out.density = path * m.one;
        out.scale = (d_a * a + d_b * b + Vec3<T>{mass, mass, mass}) * inverse_scale;
        turn_gradient(g, d_ju.cross(a * inverse_scale) + d_jv.cross(b * inverse_scale), out);

        // Moving the Gaussian also changes the perspective in which it is seen.
        const Vec3<T> d_ray = ray * (mass / ray.dot(ray)), forward = Vec3<T>::of(view.depth) * (1.f / depth);
        const Vec3<T> d_du = axes.times(d_a) + dv.cross(d_ray), d_dv = axes.times(d_b) + d_ray.cross(du);
        out.mean = du * (pull_x - d_du.dot(forward)) + dv * (pull_y - d_dv.dot(forward)) -
                   forward * (d_du.dot(du) + d_dv.dot(dv));
        return out;
    }
};

struct Sampling {
    float origin[3], per_length[3];  // the centre of the first voxel, and 1 / spacing

    XCT_FN Sampling(const float* first, const float* spacing) {
        for (int k = 0; k < 3; ++k) origin[k] = first[k], per_length[k] = 1 / spacing[k];
    }
};

// Moments over voxels: those of the planes, and with factors of d, a plane's distance from the centre.
template <class T>
struct SolidMoments {
    Moments<T> flat;
    T d, dd, dx, de;

    XCT_FN void add(const Moments<T>& m, T distance, T falloff) {
        flat.one += falloff * m.one, flat.x += falloff * m.x, flat.e += falloff * m.e;
        flat.xx += falloff * m.xx, flat.xe += falloff * m.xe, flat.ee += falloff * m.ee;
        const T lever = falloff * distance;
        d += lever * m.one, dd += lever * distance * m.one, dx += lever * m.x, de += lever * m.e;
    }
};

// Every plane across x cuts a Gaussian in the same footprint, moved and faded. The footprint's x and y are the grid's
// z and y.
template <class T>
struct Stack {
    Footprint<T> middle;
    T plane, variance, drift_x, drift_y;

    // The footprint at `distance` planes from the centre. `depth` is that distance squared, in standard deviations.
    XCT_FN Footprint<T> cut(T distance, T& depth, T& falloff) const {
        depth = distance * distance / variance;
        falloff = pow2(-0.5f * LOG2E * depth);
        Footprint<T> f = middle;
        f.x += drift_x * distance, f.y += drift_y * distance, f.height *= falloff;
        return f;
    }
};

// A Gaussian on a voxel grid.
template <class T>
struct Solid : Stack<T> {
    using Stack<T>::middle, Stack<T>::plane, Stack<T>::variance, Stack<T>::drift_x, Stack<T>::drift_y;
    Vec3<T> along, a, e;  // orthogonal vectors of the whitened frame that measure d, dx and e

    Solid() = default;
    XCT_FN Solid(const Gaussian<T>& g, const Sampling& grid) {
        const Vec3<T> per_length = Vec3<T>::of(grid.per_length), at = (g.mean - Vec3<T>::of(grid.origin)) * per_length;
        const Mat3<T> axes = axes_of(g);
        const Vec3<T> y = axes.y * per_length.y, z = axes.z * per_length.z;
        along = axes.x * per_length.x;
        plane = at.x, variance = along.dot(along);
        drift_x = z.dot(along) / variance, drift_y = y.dot(along) / variance;
        a = z - along * drift_x;
        const Vec3<T> b = y - along * drift_y;
        middle.x = at.z, middle.y = at.y, middle.height = g.density;
        middle.shape(a, b, 0.f);
        e = b - a * middle.slope;
    }

    XCT_FN Gaussian<T> gradient(const Gaussian<T>& g, const SolidMoments<T>& m) const {
        // A voxel's offset in the whitened frame is d * p + dx * q + e * r.
        const Vec3<T> p = along * (1.f / variance), q = a * (1.f / middle.variance), r = e * (1.f / middle.thickness);
        const Vec3<T> first = p * m.d + q * m.flat.x + r * m.flat.e;
        const Vec3<T> mp = p * m.dd + q * m.dx + r * m.de, mq = p * m.dx + q * m.flat.xx + r * m.flat.xe,
                      mr = p * m.de + q * m.flat.xe + r * m.flat.ee;
        const Vec3<T> s = g.scale, inverse = s.inverse(), gain = inverse * g.density;

        Gaussian<T> out;
        out.density = m.flat.one;
        out.mean = axes_of(g).times(first * gain * inverse);
        out.scale = (mp * p + mq * q + mr * r) * gain;
        turn_gradient(g, (mp * s).cross(p * gain) + (mq * s).cross(q * gain) + (mr * s).cross(r * gain), out);
        return out;
    }
};

}  // namespace xct
