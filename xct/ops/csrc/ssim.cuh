// SSIM and the image loss's gradient. One block blurs one tile of an image [n, row, col], one thread a pixel.
#pragma once

#include "similarity.h"

namespace xct {

constexpr int TILE = 16, PADDED = TILE + 2 * RADIUS;

// read(offset, out) supplies N quantities, which are zero outside the image, and use(offset, blurred) takes them.
template <int N, class Read, class Use>
XCT_FN void blur_tile(Size size, const Read& read, const Use& use) {
    __shared__ float sharp[N][PADDED][PADDED], streaked[N][PADDED][TILE];
    const Place tile({{size[0], pieces(size[1], TILE), pieces(size[2], TILE)}}, blockIdx.x);
    const int top = tile.j * TILE, left = tile.k * TILE;
    for (int at = threadIdx.x; at < PADDED * PADDED; at += THREADS) {
        const int r = at / PADDED, c = at % PADDED, row = top + r - RADIUS, col = left + c - RADIUS;
        float values[N] = {};
        if (row >= 0 && row < size[1] && col >= 0 && col < size[2]) read(size.at(tile.i, row, col), values);
        for (int n = 0; n < N; ++n) sharp[n][r][c] = values[n];
    }
    __syncthreads();
    const int r = threadIdx.x / TILE, c = threadIdx.x % TILE;
    for (int line = r; line < PADDED; line += TILE)
        for (int n = 0; n < N; ++n) {
            float total = 0;
#pragma unroll
            for (int k = 0; k <= 2 * RADIUS; ++k) total += WINDOW[k] * sharp[n][line][c + k];
            streaked[n][line][c] = total;
        }
    __syncthreads();
    float blurred[N] = {};
#pragma unroll
    for (int k = 0; k <= 2 * RADIUS; ++k)
        for (int n = 0; n < N; ++n) blurred[n] += WINDOW[k] * streaked[n][r + k][c];
    if (top + r < size[1] && left + c < size[2]) use(size.at(tile.i, top + r, left + c), blurred);
}

// `out` is [4, n, row, col]: each pixel's SSIM, then its slopes.
XCT_KERNEL similarity(const float* x, const float* y, Size size, float* out) {
    blur_tile<4>(
        size, [&](long long at, float* terms) { Similarity<float>::terms(x[at], y[at], terms); },
        [&](long long at, const float* means) {
            const Similarity<float> s(means);
            out[at] = s.value;
            for (int n = 0; n < 3; ++n) out[(n + 1) * size.count() + at] = s.slopes[n];
        });
}

XCT_KERNEL loss_gradient(const float* x, const float* y, Size size, const float* similar, float weight, float* out) {
    blur_tile<3>(
        size,
        [&](long long at, float* slopes) {
            for (int n = 0; n < 3; ++n) slopes[n] = similar[(n + 1) * size.count() + at];
        },
        [&](long long at, const float* blurred) {
            out[at] = Similarity<float>::loss_gradient(x[at], y[at], blurred, weight) / float(size.count());
        });
}

}  // namespace xct
