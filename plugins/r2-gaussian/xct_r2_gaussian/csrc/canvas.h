// Draws footprints into an image and takes their moments from one, a vector of Gaussians at a time.
//
// The image is cut into strips one vector wide. Down a strip, a Gaussian's value is multiplied by a ratio that is
// itself multiplied by a constant, so a row costs two products and no exp. Attenuation adds in any order: there is
// no sort, no opacity cut-off and no early exit.
#pragma once

#include "simd.h"
// simd.h first: the templates below must see its overloads.
#include "gaussian.h"

namespace xct {

// Strips [first, last) of an image, stored [strip, row, lane].
struct Canvas {
    float* data;
    int rows, cols, first, last;

    static int64_t floats(int rows, int strips) { return int64_t(rows) * strips * W; }
    XCT_FN float* at(int strip, int row) const { return data + (int64_t(strip - first) * rows + row) * W; }

    void read(const float* image) const {
        for (int row = 0; row < rows; ++row)
            for (int s = first; s < last; ++s) store(at(s, row), load(image + int64_t(row) * cols + s * W, cols - s * W));
    }
    void write(float* image) const {
        for (int row = 0; row < rows; ++row)
            for (int s = first; s < last; ++s) store(image + int64_t(row) * cols + s * W, load(at(s, row)), cols - s * W);
    }
};

// The least and one past the greatest whole number in any live lane's interval, within [0, count).
struct Range {
    int first, last;

    Range() = default;
    XCT_FN Range(V low, V high, I live, int count) {
        low = live ? clamp(round_up(clamp(low, -1, count)), 0, count) : splat(count);
        high = live ? round_down(clamp(high, -1, count - 1)) + 1.f : V{};
        for (int shift = W / 2; shift > 0; shift /= 2) {
            low = lesser(low, pick(low, low, lane_index() ^ shift));
            high = greater(high, pick(high, high, lane_index() ^ shift));
        }
        first = low[0], last = high[0];
    }
};

// Footprints, and the ellipses beyond which they may be left out.
struct Stamps {
    Footprint<V> f;
    V reach2, half_width, peak;  // peak: the dx of the ellipse's last row
    I live;
    Range strips;

    Stamps() = default;
    XCT_FN Stamps(const Footprint<V>& f, V reach2, I wanted, int rows, int cols) : f(f), reach2(reach2) {
        const V tall = f.tallness(), half_height = root(reach2 * tall);
        half_width = root(reach2 * f.variance);
        peak = f.slope * f.variance * half_height / tall;
        // Every comparison fails for NaN.
        live = wanted & (f.x + half_width >= 0.f) & (f.x - half_width <= cols - 1.f) & (f.y + half_height >= 0.f) &
               (f.y - half_height <= rows - 1.f) & f.is_sound(half_width + half_height);
        const Range columns(f.x - half_width, f.x + half_width, live, cols);
        strips.first = columns.first / W, strips.last = vectors(columns.last);
    }

    // Calls run(lane, pixels, count, dx, e, value, ratio, decay) for each run of rows that a footprint covers. `e` and
    // `value` are at the run's first row. Returns the number of rows.
    template <class Run>
    XCT_FN int64_t walk(const Canvas& canvas, const Run& run) const {
        const int from = std::max(strips.first, canvas.first), to = std::min(strips.last, canvas.last);
        if (from >= to) return 0;
        const V across = f.across(), down = f.down(), px = across * (-2 / LOG2E);
        const V decay = pow2(2.f * down), sigma = root(f.thickness);
        int64_t total = 0;
        for (int strip = from; strip < to; ++strip) {
            const V start = float(strip * W) - f.x;
            const V left = greater(start, -half_width), right = lesser(start + (W - 1.f), half_width);
            const auto edge = [&](V dx, float side) {
                dx = lesser(greater(dx, left), right);
                return f.y + f.slope * dx + side * sigma * root(greater(reach2 - px * dx * dx, V{}));
            };
            const V top = round_up(clamp(edge(-peak, -1), 0, canvas.rows));
            const V height = round_down(clamp(edge(peak, 1), -1, canvas.rows - 1)) + 1.f - top;
            // A run is short enough that rounding does not build up, and that no lane which starts with an
            // underflow comes to matter before its end.
            const I longest = to_int(clamp(height < 11.f * sigma ? height : 6.f * sigma, 1, 96));
            const I tops = to_int(top), ends = to_int(top + height);
            for (unsigned todo = bits(live & (left <= right) & (height > 0.f)); todo; todo &= todo - 1) {
                const int n = __builtin_ctz(todo);
                const V dx = iota() + start[n], level = across[n] * dx * dx, centre = f.y[n] + f.slope[n] * dx;
                total += ends[n] - tops[n];
                for (int row = tops[n]; row < ends[n]; row += longest[n]) {
                    const V e = float(row) - centre, exponent = level + down[n] * e * e;
                    const V value = exponent > -120.f ? pow2(exponent) : V{};
                    run(n, canvas.at(strip, row), std::min(longest[n], ends[n] - row), dx, e, value,
                        pow2(down[n] * (2.f * e + 1.f)), decay[n]);
                }
            }
        }
        return total;
    }

    XCT_FN int64_t draw(const Canvas& canvas) const {
        return walk(canvas, [&](int n, float* pixels, int count, V, V, V value, V ratio, float decay) {
            const float height = f.height[n];
            for (float* end = pixels + count * W; pixels < end; pixels += W, value *= ratio, ratio *= decay)
                store(pixels, load(pixels) + height * value);
        });
    }

    XCT_FN Moments<V> moments(const Canvas& canvas) const {
        V sums[6][W] = {};
        walk(canvas, [&](int n, const float* pixels, int count, V dx, V e, V value, V ratio, float decay) {
            // Running sums of running sums weight a row k from the end by 1, k and k (k + 1) / 2, with no products.
            V s0{}, s1{}, s2{};
            for (const float* end = pixels + count * W; pixels < end; pixels += W, value *= ratio, ratio *= decay) {
                s1 += s0, s2 += s1;
                s0 += value * load(pixels);
            }
            e += count - 1.f;
            const V first = e * s0 - s1;
            const auto m = Moments<V>::of_column(dx, s0, first, e * (first - s1) + 2.f * s2 - s1);
            sums[0][n] += m.one, sums[1][n] += m.x, sums[2][n] += m.e, sums[3][n] += m.xx, sums[4][n] += m.xe, sums[5][n] += m.ee;
        });
        return {sum_each(sums[0]), sum_each(sums[1]), sum_each(sums[2]),
                sum_each(sums[3]), sum_each(sums[4]), sum_each(sums[5])};
    }
};

}  // namespace xct
