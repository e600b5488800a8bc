// Voxel-driven backprojection: each voxel adds the images' bilinear value where it lands. Twin: xct.ops.reference.smear.
#pragma once

#include "parallel.h"
#include "resample.h"
// After simd.h, whose overloads its templates must see.
#include "camera.h"

namespace xct {

struct Smear {
    const float* images;  // [view, col, row]
    const Camera* cameras;
    int views, cols, rows;
    bool upright;   // a z-line lands in one column, at one depth
    bool by_depth;  // weight by 1 / depth^2

    XCT_FN void add_upright(int view, int i, int j, int depth, Line& column, float* line) const {
        const Camera& camera = cameras[view];
        const auto at = [&](const float* m) { return m[0] * i + m[1] * j + m[3]; };
        const float inverse = 1 / at(camera.depth), col = at(camera.col) * inverse;
        if (!(col > -1 && col < cols)) return;
        const int c = int(std::floor(col));
        const float gain = by_depth ? inverse * inverse : 1.f;
        const float left = c >= 0 ? gain * (c + 1 - col) : 0.f, right = c + 1 < cols ? gain * (col - c) : 0.f;
        const float* a = images + (int64_t(view) * cols + std::max(c, 0)) * rows;
        const float* b = images + (int64_t(view) * cols + std::min(c + 1, cols - 1)) * rows;
        const float start = at(camera.row) * inverse, step = camera.row[2] * inverse, end = start + (depth - 1) * step;
        const Span span = Span::where(0, 1, std::min(start, end) - 2, std::max(start, end) + 2, rows);
        float* const mixed = column.data;
        for (int r = span.first, count = rows; r < span.last; r += W)
            store(mixed + r, left * load(a + r, count - r) + right * load(b + r, count - r));
        interpolate(column, start, step, depth, [&](int k, V value) { store(line + k, load(line + k) + value); });
    }

    XCT_FN void add_tilted(int view, int i, int j, int depth, float* line) const {
        const Camera& camera = cameras[view];
        const float* image = images + int64_t(view) * cols * rows;
        for (int k = 0; k < depth; k += W)
            store(line + k, load(line + k) + camera.sample(image, cols, rows, i, j, iota() + float(k), by_depth));
    }

    // Adds to `volume` and raises the result to `floor`. Tasks are tiles of z-lines, which share detector columns.
    void into(float* volume, const int size[3], float floor, int threads) const {
        constexpr int TILE = 8;
        const int tiles = (size[1] + TILE - 1) / TILE, depth = size[2], pitch = vectors(depth) * W;
        parallel_for(int64_t(tiles) * ((size[0] + TILE - 1) / TILE), threads, [&](int64_t task) {
            const int i0 = task / tiles * TILE, j0 = task % tiles * TILE;
            const int height = std::min(TILE, size[0] - i0), width = std::min(TILE, size[1] - j0);
            Line column(rows);
            Buffer tile(TILE * TILE * pitch);
            for (int view = 0; view < views; ++view)
                for (int i = 0; i < height; ++i)
                    for (int j = 0; j < width; ++j) {
                        float* line = tile.data() + (i * TILE + j) * pitch;
                        if (upright) add_upright(view, i0 + i, j0 + j, depth, column, line);
                        else add_tilted(view, i0 + i, j0 + j, depth, line);
                        if (view + 1 < views) continue;
                        float* out = volume + (int64_t(i0 + i) * size[1] + j0 + j) * depth;
                        for (int k = 0; k < depth; k += W)
                            store(out + k, greater(splat(floor), load(out + k, depth - k) + load(line + k)), depth - k);
                    }
        });
    }
};

}  // namespace xct
