// Gaussians sampled at voxel centres, and their gradient. Each plane across x is drawn as an image.
#pragma once

#include "parallel.h"
#include "table.h"

namespace xct {

struct Voxelizer {
    Table table;
    Sampling grid;
    int planes, rows, cols;
    float cutoff;  // in standard deviations

    // The Gaussians of a block whose bounding spheres meet the grid. This is all that most blocks cost a small patch.
    XCT_FN I near(int64_t b) const {
        const V radius = cutoff * greater(magnitude(table.get(3, b)), greater(magnitude(table.get(4, b)), magnitude(table.get(5, b))));
        const int size[3] = {planes, rows, cols};
        I live = table.present(b);
        for (int k = 0; k < 3; ++k) {
            const V at = table.get(k, b) - grid.origin[k];
            live &= (at + radius >= 0.f) & (at - radius <= (size[k] - 1) / grid.per_length[k]);
        }
        return live;
    }

    XCT_FN Range planes_of(const Solid<V>& solid, I live) const {
        const V half = cutoff * root(solid.variance);
        return {solid.plane - half, solid.plane + half, live & (half > 0.f), planes};
    }

    XCT_FN Stamps stamps(const Solid<V>& solid, I live, int plane, V& falloff) const {
        V depth;
        const Footprint<V> f = solid.cut(float(plane) - solid.plane, depth, falloff);
        const V reach2 = cutoff * cutoff - depth;
        return {f, reach2, live & (reach2 > 0.f), rows, cols};
    }

    // Tasks are planes, so the memory needed beside the output is one plane a thread.
    void forward(float* volume, int threads) const {
        struct Block { Solid<V> solid; I live; Range planes; };
        std::vector<std::vector<Block>> runs((table.blocks() + GRAIN - 1) / GRAIN);
        parallel_runs(table.blocks(), GRAIN, threads, [&](int64_t first, int64_t last) {
            for (int64_t b = first; b < last; ++b)
                if (const I live = near(b); bits(live)) {
                    const Solid<V> solid(table.gaussian(b), grid);
                    runs[first / GRAIN].push_back({solid, live, planes_of(solid, live)});
                }
        });
        parallel_for(planes, threads, [&](int plane) {
            Buffer buffer(Canvas::floats(rows, vectors(cols)));
            const Canvas canvas{buffer.data(), rows, cols, 0, int(vectors(cols))};
            V falloff;
            for (const auto& run : runs)
                for (const Block& block : run)
                    if (plane >= block.planes.first && plane < block.planes.last)
                        stamps(block.solid, block.live, plane, falloff).draw(canvas);
            canvas.write(volume + int64_t(plane) * rows * cols);
        });
    }

    // Adds to `gradient`. Tasks are Gaussians.
    void backward(const float* volume, const Table& gradient, int threads) const {
        const int strips = vectors(cols);
        Buffer buffer(planes * Canvas::floats(rows, strips));
        const auto canvas = [&](int plane) {
            return Canvas{buffer.data() + plane * Canvas::floats(rows, strips), rows, cols, 0, strips};
        };
        parallel_for(planes, threads, [&](int plane) { canvas(plane).read(volume + int64_t(plane) * rows * cols); });
        parallel_runs(table.blocks(), GRAIN / 4, threads, [&](int64_t first, int64_t last) {
            for (int64_t b = first; b < last; ++b) {
                const I live = near(b);
                if (!bits(live)) continue;
                const Gaussian<V> g = table.gaussian(b);
                const Solid<V> solid(g, grid);
                const Range range = planes_of(solid, live);
                SolidMoments<V> total{};
                I touched{};
                for (int plane = range.first; plane < range.last; ++plane) {
                    V falloff;
                    const Stamps cut = stamps(solid, live, plane, falloff);
                    if (!bits(cut.live)) continue;
                    total.add(cut.moments(canvas(plane)), float(plane) - solid.plane, falloff);
                    touched |= cut.live;
                }
                gradient.add(b, solid.gradient(g, total), touched);
            }
        });
    }
};

}  // namespace xct
