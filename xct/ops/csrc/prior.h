// The edge-following total variation. Twin: xct.ops.reference.prior_step and edge_metric.
//
// Gradients are taken at the centres of cells of 2 x 2 x 2 voxels, so that their three components refer to one
// point and a slanted edge is not mistaken for a rough one. One metric serves 2 x 2 x 2 cells.
#pragma once

#include <utility>

#include "parallel.h"
#include "resample.h"
// After simd.h, whose overloads its templates must see.
#include "edge.h"

namespace xct {

// Calls use(k, g) with four times the gradient in each cell of a z-line. read(offset, count) gives the voxels.
template <class Read, class Use>
XCT_FN void gradients(const Cells& grid, int i, int j, Line (&sums)[3], const Read& read, const Use& use) {
    const int right = grid.next(0, i), far = grid.next(1, j), depth = grid.size[2], cells = grid.count(2), up = depth > 1;
    const int64_t at[] = {grid.line(i, j), grid.line(right, j), grid.line(i, far), grid.line(right, far)};
    float *const x = sums[0].data, *const y = sums[1].data, *const z = sums[2].data;
    for (int k = 0; k < depth; k += W) {
        const V a = read(at[0] + k, depth - k), b = read(at[1] + k, depth - k);
        const V c = read(at[2] + k, depth - k), d = read(at[3] + k, depth - k);
        store(x + k, (d - a) + (b - c)), store(y + k, (d - a) - (b - c)), store(z + k, (d + a) + (b + c));
    }
    for (int k = 0; k < depth; k += W) {
        V g[3] = {load(x + k + up) + load(x + k), load(y + k + up) + load(y + k), load(z + k + up) - load(z + k)};
        if (k + W > cells)
            for (V& part : g) part = lane_index() < cells - k ? part : V{};
        use(k, g);
    }
}

// out [6, half size]: the mean outer product of the gradients in each block of cells.
inline void structure_tensor(const float* volume, const Cells& cells, float* out, int threads) {
    parallel_for(cells.half(0), threads, [&](int x) {
        const int depth = cells.size[2], pitch = (vectors(depth) + 1) * W;
        Line sums[3] = {Line(depth), Line(depth), Line(depth)};
        Buffer buffer(6 * pitch);
        float* const products = buffer.data();
        const auto read = [=](int64_t at, int count) { return load(volume + at, count); };
        for (int y = 0; y < cells.half(1); ++y) {
            std::fill_n(products, 6 * pitch, 0.f);
            for (int corner = 0; corner < 4; ++corner) {
                const int i = std::min(2 * x + corner / 2, cells.count(0) - 1);
                const int j = std::min(2 * y + corner % 2, cells.count(1) - 1);
                gradients(cells, i, j, sums, read, [&](int k, V* g) {
                    float* at = products + k;
                    for (int row = 0; row < 3; ++row)
                        for (int col = 0; col <= row; ++col, at += pitch) store(at, load(at) + g[row] * g[col]);
                });
            }
            for (int n = 0; n < 6; ++n) {
                float* const from = products + n * pitch;
                std::fill(from + cells.count(2), from + 2 * cells.half(2), from[cells.count(2) - 1]);
                for (int k = 0; k < cells.half(2); k += W) {
                    const V low = load(from + 2 * k), high = load(from + 2 * k + W);
                    const V pairs = pick(low, high, 2 * lane_index()) + pick(low, high, 2 * lane_index() + 1);
                    store(out + n * cells.coarse_voxels() + cells.coarse_line(x, y) + k, pairs / 128.f, cells.half(2) - k);
                }
            }
        }
    });
}

// Replaces structure tensors [6, count] by metrics.
inline void edge_metric(float* field, int64_t count, const float scale[3], float edge, int threads) {
    parallel_runs(count, 1024 * W, threads, [&](int64_t first, int64_t last) {
        for (int64_t k = first; k < last; k += W) {
            const auto in = [&](int n) { return load(field + n * count + k, last - k); };
            const auto m = Metric<V>::following({in(0), in(1), in(2), in(3), in(4), in(5)}, scale, edge);
            const V parts[] = {m.xx, m.yx, m.yy, m.zx, m.zy, m.zz};
            for (int n = 0; n < 6; ++n) store(field + n * count + k, parts[n], last - k);
        }
    });
}

// One warm-started dual step of the prior's proximal map, positivity, and momentum, in a single pass over memory.
struct PriorStep {
    typedef int16_t Packed __attribute__((vector_size(2 * W)));
    static constexpr int CHUNK = 16;  // planes in a task

    Cells cells;
    float *ahead, *current, *push;  // the point to denoise, then to evaluate next; the iterate; the prior's last move
    int16_t* duals;                 // [x, y, z / W, 3, W]
    const float* metric;
    float weight, momentum;

    XCT_FN int pitch() const { return vectors(cells.size[2]) * W; }
    XCT_FN int64_t plane() const { return int64_t(cells.size[1]) * pitch(); }

    // Updates the duals between voxel planes i and i + 1, and adds their divergence to both.
    void ascend(int i, float* here, float* above) const {
        const Cells grid = cells;
        const int depth = grid.size[2], up = depth > 1;
        const int64_t part = grid.coarse_voxels();
        Line sums[3] = {Line(depth), Line(depth), Line(depth)}, flows[3] = {Line(depth), Line(depth), Line(depth)};
        float *const fx = flows[0].data, *const fy = flows[1].data, *const fz = flows[2].data;
        const float strength = weight;  // a local, which stores cannot alias
        const auto read = [a = ahead, b = push](int64_t at, int n) { return greater(load(a + at, n) + load(b + at, n), V{}); };
        for (int j = 0; j < grid.count(1); ++j) {
            const float* const coarse = metric + grid.coarse_line(i / 2, j / 2);
            int16_t* const stored = duals + 3 * (i * plane() + j * pitch());
            gradients(grid, i, j, sums, read, [&](int k, V* g) {
                const auto m = [&](int n) {
                    const V halves = load(coarse + n * part + k / 2, std::min(W / 2, grid.half(2) - k / 2));
                    return pick(halves, halves, lane_index() >> 1);
                };
                Packed packed[3];
                V p[3];
                std::memcpy(packed, stored + 3 * k, sizeof packed);
                for (int n = 0; n < 3; ++n) p[n] = to_float(__builtin_convertvector(packed[n], I)) * (1 / DUAL_UNIT);
                const Metric<V> own{m(0), m(1), m(2), m(3), m(4), m(5)};
                own.ascend(g, p, strength), own.flow(p, strength, g);
                for (int n = 0; n < 3; ++n) packed[n] = __builtin_convertvector(to_int(p[n] * DUAL_UNIT), Packed);
                std::memcpy(stored + 3 * k, packed, sizeof packed);
                store(fx + k, g[0]), store(fy + k, g[1]), store(fz + k, g[2]);
            });
            const int64_t near = int64_t(j) * pitch(), far = int64_t(grid.next(1, j)) * pitch();
            for (int k = 0; k < depth; k += W) {
                const V x = load(fx + k) + load(fx + k - up), y = load(fy + k) + load(fy + k - up);
                const V z = load(fz + k) - load(fz + k - up);
                const auto add = [k](float* line, V value) { store(line + k, load(line + k) + value); };
                add(here + near, z + (x + y)), add(above + near, z - (x - y));
                add(here + far, z + (x - y)), add(above + far, z - (x + y));
            }
        }
    }

    // Moves plane i by its divergence, and clears that.
    void descend(int i, float* divergence) const {
        const PriorStep s = *this;
        const int depth = cells.size[2];
        for (int j = 0; j < cells.size[1]; ++j) {
            const int64_t line = cells.line(i, j);
            for (int k = 0; k < depth; k += W, divergence += W) {
                const int64_t at = line + k;
                V next = load(s.ahead + at, depth - k), value = load(s.current + at, depth - k), move = load(divergence);
                advance(next, value, move, s.momentum);
                store(s.ahead + at, next, depth - k), store(s.current + at, value, depth - k), store(s.push + at, move, depth - k);
                store(divergence, V{});
            }
        }
    }

    // The cells between two tasks' planes go first, while both sides are unchanged.
    void run(int threads) const {
        const int planes = cells.size[0], chunks = (planes + CHUNK - 1) / CHUNK;
        static thread_local Buffer kept;  // all zeros between calls
        float* const seams = kept.at_least(2 * chunks * plane());
        const auto seam = [&](int chunk, int side) { return seams + (2 * chunk + side) * plane(); };
        parallel_for(chunks - 1, threads, [&](int chunk) { ascend((chunk + 1) * CHUNK - 1, seam(chunk, 1), seam(chunk + 1, 0)); });
        parallel_for(chunks, threads, [&](int chunk) {
            static thread_local Buffer own;  // likewise
            float *here = seam(chunk, 0), *above = own.at_least(plane());
            const int last = std::min(planes, (chunk + 1) * CHUNK) - 1;
            for (int i = chunk * CHUNK; i < last; ++i) {
                ascend(i, here, above);
                descend(i, here);
                std::swap(here, above);
            }
            if (planes == 1) ascend(0, here, here);
            for (float *from = seam(chunk, 1), *to = here; to < here + plane(); ++from, ++to) *to += std::exchange(*from, 0.f);
            descend(last, here);
        });
    }
};

// The gradient of the sum of sqrt(|forward differences|^2 + tiny), the textbook total variation.
inline void tv_gradient(const float* volume, const Cells& cells, float tiny, float* out, int threads) {
    parallel_for(cells.size[0], threads, [&](int i) {
        const int depth = cells.size[2];
        Line rising(depth);
        // The unit gradient along `axis` in line (x, y), and the sum of its three components.
        const auto unit = [&](int x, int y, int k, int axis, V* total) {
            const float* at = volume + cells.line(x, y) + k;
            const V centre = load(at, depth - k);
            V g[3] = {load(volume + cells.line(cells.next(0, x), y) + k, depth - k) - centre,
                      load(volume + cells.line(x, cells.next(1, y)) + k, depth - k) - centre,
                      lane_index() < depth - k - 1 ? load(at + 1, depth - k - 1) - centre : V{}};
            normalise(g, tiny);
            if (total) *total = g[0] + g[1] + g[2];
            return g[axis];
        };
        for (int j = 0; j < cells.size[1]; ++j) {
            float* const row = out + cells.line(i, j);
            for (int k = 0; k < depth; k += W) {
                V total;
                store(rising.data + k, unit(i, j, k, 2, &total));
                store(row + k, (i ? unit(i - 1, j, k, 0, nullptr) : V{}) + (j ? unit(i, j - 1, k, 1, nullptr) : V{}) - total, depth - k);
            }
            for (int k = 0; k < depth; k += W) store(row + k, load(row + k, depth - k) + load(rising.data + k - 1), depth - k);
        }
    });
}

}  // namespace xct
