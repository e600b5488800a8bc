// Line integrals of Gaussians in one view, and their gradient.
#pragma once

#include "parallel.h"
#include "table.h"

namespace xct {

struct Rasterizer {
    Table table;
    Projection view;
    int rows, cols;
    float cutoff;  // in standard deviations

    XCT_FN Stamps stamps(const Splat<V>& seen, int64_t block) const {
        return {seen.footprint, splat(cutoff * cutoff), table.present(block) & (seen.depth > 0.f), rows, cols};
    }

    // Tasks are bands of strips. Returns the number of Gaussian-pixel evaluations.
    int64_t forward(float* image, int threads) const {
        static thread_local std::vector<Stamps> kept;
        kept.resize(table.blocks());
        Stamps* const all = kept.data();
        std::vector<Range> ranges(table.blocks());
        parallel_runs(table.blocks(), GRAIN, threads, [&](int64_t first, int64_t last) {
            for (int64_t b = first; b < last; ++b) {
                all[b] = stamps(Splat<V>(table.gaussian(b), view), b);
                ranges[b] = all[b].strips;
            }
        });
        std::atomic<int64_t> total{0};
        const int strips = vectors(cols), band = std::clamp(strips / (8 * threads), 1, 4), bands = (strips + band - 1) / band;
        parallel_for(bands, threads, [&](int task) {
            // From the middle outwards: the long tasks go first.
            const int first = (bands / 2 + (task % 2 ? -(task + 1) / 2 : task / 2)) * band;
            Buffer buffer(Canvas::floats(rows, band));
            const Canvas canvas{buffer.data(), rows, cols, first, std::min(first + band, strips)};
            int64_t drawn = 0;
            for (int64_t b = 0; b < table.blocks(); ++b)
                if (ranges[b].first < canvas.last && ranges[b].last > canvas.first) drawn += all[b].draw(canvas);
            canvas.write(image);
            total += drawn;
        });
        return total * W;
    }

    // Adds to `gradient`. If `pull` has data, its rows gain pull_strength and 1, for the Gaussians in view.
    // Tasks are Gaussians, so no sum is shared.
    void backward(const float* image, const Table& gradient, const Table& pull, int threads) const {
        static thread_local Buffer kept;
        const Canvas canvas{kept.at_least(Canvas::floats(rows, vectors(cols))), rows, cols, 0, int(vectors(cols))};
        parallel_runs(canvas.last, 4, threads, [&](int first, int last) {
            Canvas{canvas.at(first, 0), rows, cols, first, last}.read(image);
        });
        parallel_runs(table.blocks(), GRAIN, threads, [&](int64_t first, int64_t last) {
            for (int64_t b = first; b < last; ++b) {
                const Gaussian<V> g = table.gaussian(b);
                const Splat<V> seen(g, view);
                const Stamps drawn = stamps(seen, b);
                if (!bits(drawn.live)) continue;
                V x, y;
                gradient.add(b, seen.gradient(g, view, drawn.moments(canvas), x, y), drawn.live);
                if (!pull.data) continue;
                pull.add(0, b, pull_strength(x, y, rows, cols), drawn.live);
                pull.add(1, b, splat(1), drawn.live);
            }
        });
    }
};

}  // namespace xct
