// SSIM with an 11-wide Gaussian window (sigma 1.5) and zero padding, and the gradient of L1 + weight * (1 - SSIM).
// Twin: xct.ops.reference.ssim.
#pragma once

#include <numeric>

#include "parallel.h"

namespace xct {

constexpr int RADIUS = 5;
constexpr float WINDOW[2 * RADIUS + 1] = {0.00102838008f, 0.00759875814f, 0.0360007721f, 0.109360690f,
                                          0.213005538f,   0.266011725f,   0.213005538f,  0.109360690f,
                                          0.0360007721f,  0.00759875814f, 0.00102838008f};

// Blurs N quantities along one image row. read(row, col, out) supplies them and use(col, blurred) takes the result.
template <int N, class Read, class Use>
XCT_FN void blur_row(int row, int rows, int cols, Buffer& scratch, const Read& read, const Use& use) {
    constexpr int MARGIN = vectors(RADIUS) * W;
    const int pitch = vectors(cols) * W + 2 * MARGIN;
    float* const lines = scratch.at_least(N * pitch) + MARGIN;
    const int first = std::max(row - RADIUS, 0), last = std::min(row + RADIUS + 1, rows);
    for (int c = 0; c < cols; c += W) {
        V total[N] = {}, value[N];
        for (int r = first; r < last; ++r) {
            read(r, c, value);
            for (int n = 0; n < N; ++n) total[n] += WINDOW[r - row + RADIUS] * value[n];
        }
        for (int n = 0; n < N; ++n) store(lines + n * pitch + c, total[n]);
    }
    for (int c = 0; c < cols; c += W) {
        V total[N] = {};
        for (int k = -RADIUS; k <= RADIUS; ++k)
            for (int n = 0; n < N; ++n) total[n] += WINDOW[k + RADIUS] * load(lines + n * pitch + c + k);
        use(c, total);
    }
}

// Returns the mean SSIM of x and y. If `gradient` is not null, it receives the loss's derivative in x.
inline double ssim(const float* x, const float* y, int rows, int cols, float weight, float* gradient, int threads) {
    constexpr float C1 = 1e-4f, C2 = 9e-4f;
    const int64_t pitch = vectors(cols) * W;
    static thread_local Buffer kept;
    float* const slopes = gradient ? kept.at_least(3 * rows * pitch) : nullptr;
    const auto at = [=](const float* image, int r, int c) { return load(image + int64_t(r) * cols + c, cols - c); };
    const auto slope = [=](int r, int c) { return slopes + 3 * (r * pitch + c); };
    std::vector<double> totals(rows);

    parallel_runs(rows, 16, threads, [&](int first, int last) {
        Buffer scratch;
        const auto moments = [=](int r, int c, V* out) {
            const V a = at(x, r, c), b = at(y, r, c);
            out[0] = a, out[1] = b, out[2] = a * a + b * b, out[3] = a * b;
        };
        for (int row = first; row < last; ++row) {
            V total{};
            blur_row<4>(row, rows, cols, scratch, moments, [&](int c, const V* m) {
                const V product = m[0] * m[1], squares = m[0] * m[0] + m[1] * m[1];
                const V a = 2.f * product + C1, b = 2.f * (m[3] - product) + C2;
                const V p = squares + C1, q = m[2] - squares + C2;
                const V inverse = lane_index() < cols - c ? 1.f / (p * q) : V{}, value = a * b * inverse;
                total += value;
                if (!slopes) return;
                store(slope(row, c), 2.f * inverse * (m[1] * (b - a) + m[0] * value * (p - q)));
                store(slope(row, c) + W, -2.f * value * p * inverse);
                store(slope(row, c) + 2 * W, 2.f * a * inverse);
            });
            totals[row] = sum(total);
        }
    });

    const double share = 1.0 / (double(rows) * cols);
    if (gradient)
        parallel_runs(rows, 16, threads, [&](int first, int last) {
            Buffer scratch;
            const auto read = [=](int r, int c, V* out) {
                for (int n = 0; n < 3; ++n) out[n] = load(slope(r, c) + n * W);
            };
            for (int row = first; row < last; ++row)
                blur_row<3>(row, rows, cols, scratch, read, [&](int c, const V* m) {
                    const V a = at(x, row, c), b = at(y, row, c), sign = to_float((a < b) - (a > b));
                    const V value = sign - weight * (m[0] + m[1] * a + m[2] * b);
                    store(gradient + int64_t(row) * cols + c, value * float(share), cols - c);
                });
        });
    return std::accumulate(totals.begin(), totals.end(), 0.0) * share;
}

}  // namespace xct
