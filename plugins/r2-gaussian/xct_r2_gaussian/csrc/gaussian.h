// The maths of one radiative Gaussian and its derivatives, for any number type T (see scalar.h).
// Twin: xct_r2_gaussian.reference.
#pragma once

#include "scalar.h"

namespace xct {

template <class T>
struct Vec3 {
    T x, y, z;
    XCT_FN Vec3 operator+(const Vec3& b) const { return {x + b.x, y + b.y, z + b.z}; }
    XCT_FN Vec3 operator-(const Vec3& b) const { return {x - b.x, y - b.y, z - b.z}; }
    XCT_FN Vec3 operator*(const Vec3& b) const { return {x * b.x, y * b.y, z * b.z}; }
    XCT_FN Vec3 operator*(T b) const { return {x * b, y * b, z * b}; }
    XCT_FN T dot(const Vec3& b) const { return x * b.x + y * b.y + z * b.z; }
    XCT_FN Vec3 cross(const Vec3& b) const { return {y * b.z - z * b.y, z * b.x - x * b.z, x * b.y - y * b.x}; }
    XCT_FN Vec3 inverse() const { return {1.f / x, 1.f / y, 1.f / z}; }
    XCT_FN static Vec3 of(const float* p) { return {p[0] - T{}, p[1] - T{}, p[2] - T{}}; }
};

template <class T>
struct Mat3 {
    Vec3<T> x, y, z;  // rows
    XCT_FN Vec3<T> times(const Vec3<T>& v) const { return {x.dot(v), y.dot(v), z.dot(v)}; }
    XCT_FN Vec3<T> transposed_times(const Vec3<T>& v) const { return x * v.x + y * v.y + z * v.z; }
};

constexpr int PARAMETERS = 11;

// Also holds a gradient. The order is that of the rows of a parameter table.
template <class T>
struct Gaussian {
    Vec3<T> mean, scale;
    T w, x, y, z;  // a quaternion of any length
    T density;     // the peak value

    XCT_FN Mat3<T> rotation() const {
        const T n = 2.f / (w * w + x * x + y * y + z * z);
        return {{1.f - n * (y * y + z * z), n * (x * y - w * z), n * (x * z + w * y)},
                {n * (x * y + w * z), 1.f - n * (x * x + z * z), n * (y * z - w * x)},
                {n * (x * z - w * y), n * (y * z + w * x), 1.f - n * (x * x + y * y)}};
    }

    // Sets the quaternion's gradient from the torque about the Gaussian's own axes. Turning by a small angle t
    // about them adds q * (0, t / 2) to q, and nothing else about q matters.
    XCT_FN void turn_gradient(const Vec3<T>& torque, Gaussian& gradient) const {
        const Vec3<T> t = torque * (2.f / (w * w + x * x + y * y + z * z)), axis{x, y, z}, v = t * w + axis.cross(t);
        gradient.w = -axis.dot(t), gradient.x = v.x, gradient.y = v.y, gradient.z = v.z;
    }
};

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
};

// Sums over pixels of the loss's gradient, times the footprint at unit height, times 1, dx, e, dx^2, dx e and e^2,
// where e = dy - slope * dx. In these sheared coordinates thin footprints lose no precision.
template <class T>
struct Moments {
    T one, x, e, xx, xe, ee;
};

struct Projection {
    float col[4], row[4], depth[4];  // (x, y, z, 1) to (col * depth, row * depth, depth)
    float blur;                      // variance of the detector's response, in pixels^2
    bool rectified;                  // if not, the density is drawn as it is, with no length of path
};

// A Gaussian as one view sees it: the line integrals of its local affine image.
template <class T>
struct Splat {
    Footprint<T> footprint;
    T depth, path;           // path: height per unit density
    Vec3<T> du, dv, a, b;    // the gradients of col and row in space, and in the Gaussian's whitened frame
    Vec3<T> ray;             // du x dv
    Mat3<T> rotation;

    XCT_FN Splat(const Gaussian<T>& g, const Projection& view) : rotation(g.rotation()) {
        const auto col = Vec3<T>::of(view.col), row = Vec3<T>::of(view.row), forward = Vec3<T>::of(view.depth);
        depth = forward.dot(g.mean) + view.depth[3];
        const T inverse = 1.f / depth;
        footprint.x = (col.dot(g.mean) + view.col[3]) * inverse;
        footprint.y = (row.dot(g.mean) + view.row[3]) * inverse;
        du = (col - forward * footprint.x) * inverse;
        dv = (row - forward * footprint.y) * inverse;
        ray = du.cross(dv);
        a = rotation.transposed_times(du) * g.scale;
        b = rotation.transposed_times(dv) * g.scale;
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
        g.turn_gradient(d_ju.cross(a * inverse_scale) + d_jv.cross(b * inverse_scale), out);

        // Moving the Gaussian also changes the perspective in which it is seen.
        const Vec3<T> d_ray = ray * (mass / ray.dot(ray)), forward = Vec3<T>::of(view.depth) * (1.f / depth);
        const Vec3<T> d_du = rotation.times(d_ju) + dv.cross(d_ray), d_dv = rotation.times(d_jv) + d_ray.cross(du);
        out.mean = du * (pull_x - d_du.dot(forward)) + dv * (pull_y - d_dv.dot(forward)) -
                   forward * (d_du.dot(du) + d_dv.dot(dv));
        return out;
    }
};

struct Sampling {
    float origin[3], per_length[3];  // the centre of the first voxel, and 1 / spacing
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

// A Gaussian on a voxel grid. Every plane across x cuts it in the same footprint, moved and faded; the footprint's
// x and y are the grid's z and y.
template <class T>
struct Solid {
    Footprint<T> middle;
    T plane, variance, drift_x, drift_y;
    Vec3<T> along, a, e;  // orthogonal vectors of the whitened frame that measure d, dx and e

    Solid() = default;
    XCT_FN Solid(const Gaussian<T>& g, const Sampling& grid) {
        const Vec3<T> per_length = Vec3<T>::of(grid.per_length), at = (g.mean - Vec3<T>::of(grid.origin)) * per_length;
        const Mat3<T> r = g.rotation();
        const Vec3<T> y = r.y * g.scale * per_length.y, z = r.z * g.scale * per_length.z;
        along = r.x * g.scale * per_length.x;
        plane = at.x, variance = along.dot(along);
        drift_x = z.dot(along) / variance, drift_y = y.dot(along) / variance;
        a = z - along * drift_x;
        const Vec3<T> b = y - along * drift_y;
        middle.x = at.z, middle.y = at.y, middle.height = g.density;
        middle.shape(a, b, 0.f);
        e = b - a * middle.slope;
    }

    // The footprint at `distance` planes from the centre. `depth` is that distance squared, in standard deviations.
    XCT_FN Footprint<T> cut(T distance, T& depth, T& falloff) const {
        depth = distance * distance / variance;
        falloff = pow2(-0.5f * LOG2E * depth);
        Footprint<T> f = middle;
        f.x += drift_x * distance, f.y += drift_y * distance, f.height *= falloff;
        return f;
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
        out.mean = g.rotation().times(first * gain);
        out.scale = (mp * p + mq * q + mr * r) * gain;
        g.turn_gradient((mp * s).cross(p * gain) + (mq * s).cross(q * gain) + (mr * s).cross(r * gain), out);
        return out;
    }
};

}  // namespace xct
