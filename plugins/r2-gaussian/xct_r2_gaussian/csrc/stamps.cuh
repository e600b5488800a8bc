// Draws Gaussians into an array [plane, row, col], and takes their moments from one. An image is a single plane.
//
// Attenuation adds in any order, so there is no depth sort, no opacity cut-off and no early exit. Nor are Gaussians
// binned by tile, which would need a list whose length the host must wait for. A tile finds its own by testing the
// bounds of groups of neighbours in the table. Every sum has a fixed order, so results repeat exactly.
#pragma once

#include "gaussian.h"

namespace xct {

// Indices [low, high) along planes, rows and columns.
struct Box {
    int low[3], high[3];

    XCT_FN static Box none() { return {{1 << 30, 1 << 30, 1 << 30}, {0, 0, 0}}; }
    XCT_FN bool is_empty() const { return !meets(*this); }
    XCT_FN bool has(int axis, int index) const { return (index >= low[axis]) & (index < high[axis]); }
    XCT_FN bool meets(const Box& b) const {
        bool all = true;
        for (int k = 0; k < 3; ++k) all &= (low[k] < b.high[k]) & (b.low[k] < high[k]);
        return all;
    }
};

// A Gaussian, and the box outside which it is left out.
struct alignas(16) Stamp {
    Box box;
    Stack<float> stack;

    Stamp() = default;
    XCT_FN Stamp(const Stack<float>& s, bool wanted, float cutoff, const Size& size) : stack(s) {
        const Footprint<float>& f = s.middle;
        const float centre[3] = {s.plane, f.y, f.x};
        const float half[3] = {cutoff * root(s.variance), cutoff * root(f.tallness() + s.drift_y * s.drift_y * s.variance),
                               cutoff * root(f.variance + s.drift_x * s.drift_x * s.variance)};
        for (int k = 0; k < 3; ++k) {
            box.low[k] = int(ceilf(clamp(centre[k] - half[k], 0, size[k])));
            box.high[k] = int(floorf(clamp(centre[k] + half[k], -1, size[k] - 1))) + 1;
        }
        if (!wanted || !f.is_sound(half[0] + half[1] + half[2]) || !(s.variance > 1e-20f) || box.is_empty()) box = Box::none();
    }

    // The footprint in a plane. An image needs no cut.
    template <bool SOLID>
    XCT_FN Footprint<float> in(int plane, float& falloff) const {
        float depth;
        falloff = 1;
        return SOLID ? stack.cut(plane - stack.plane, depth, falloff) : stack.middle;
    }
};
static_assert(sizeof(Box) == 6 * 4 && sizeof(Stamp) == 16 * 4 && sizeof(SolidMoments<float>) == 10 * 4,
              "xct_r2_gaussian.cuda allocates these");

// One thread a Gaussian, and one warp a group. make(index) gives the stamp.
template <class Make>
XCT_FN void prepare(long long count, Stamp* stamps, Box* groups, const Make& make) {
    const long long index = thread_index();
    Box box = Box::none();
    if (index < count) {
        const Stamp stamp = make(index);
        stamps[index] = stamp, box = stamp.box;
    }
    for (int k = 0; k < 3; ++k) {
        box.low[k] = across_warp(box.low[k], [](int a, int b) { return min(a, b); });
        box.high[k] = across_warp(box.high[k], [](int a, int b) { return max(a, b); });
    }
    if (index < count && lane() == 0) groups[index / WARP] = box;
}

// One block a tile of THREADS elements. Its warps share out the Gaussians, so that a crowded tile is not left to one,
// and each covers the whole tile: a lane has RUN rows of one column.
template <bool SOLID>
XCT_FN void draw(const Stamp* stamps, const Box* groups, long long count, float* out, const Size& size) {
    constexpr int RUN = WARPS, PLANES = SOLID ? 4 : 1, ROWS = SOLID ? 8 : 16, COLS = THREADS / (PLANES * ROWS);
    __shared__ Stamp staged[WARPS][WARP];
    __shared__ float sums[WARPS][THREADS];

    const Place place({{pieces(size[0], PLANES), pieces(size[1], ROWS), pieces(size[2], COLS)}}, blockIdx.x);
    const Box tile{{place.i * PLANES, place.j * ROWS, place.k * COLS}, {(place.i + 1) * PLANES, (place.j + 1) * ROWS, (place.k + 1) * COLS}};
    const int line = lane() / COLS * RUN;
    const int plane = tile.low[0] + line / ROWS, top = tile.low[1] + line % ROWS, col = tile.low[2] + lane() % COLS;
    const long long group_count = (count + WARP - 1) / WARP;
    float total[RUN] = {};

    for (long long first = warp(); first < group_count; first += THREADS) {
        const long long candidate = first + WARPS * lane();
        for (unsigned near = __ballot_sync(ALL_LANES, candidate < group_count && groups[candidate].meets(tile)); near; near &= near - 1) {
            const long long index = (first + WARPS * (__ffs(near) - 1)) * WARP + lane();
            Stamp& own = staged[warp()][lane()];
            if (index < count) own = stamps[index];
            unsigned hits = __ballot_sync(ALL_LANES, index < count && own.box.meets(tile));
            __syncwarp();
            for (; hits; hits &= hits - 1) {
                const Stamp stamp = staged[warp()][__ffs(hits) - 1];
                float falloff;
                const Footprint<float> f = stamp.in<SOLID>(plane, falloff);
                const float dx = col - f.x, level = f.across() * dx * dx, down = f.down(), e = top - f.y - f.slope * dx;
                const int end = stamp.box.has(2, col) && (!SOLID || stamp.box.has(0, plane)) ? stamp.box.high[1] : 0;
#pragma unroll
                for (int r = 0; r < RUN; ++r) {
                    const float value = f.height * pow2(level + down * (e + r) * (e + r));
                    total[r] += (top + r >= stamp.box.low[1]) & (top + r < end) ? value : 0.f;
                }
            }
            __syncwarp();
        }
    }

    for (int r = 0; r < RUN; ++r) sums[warp()][(line + r) * COLS + lane() % COLS] = total[r];
    __syncthreads();
    float sum = 0;
    for (int w = 0; w < WARPS; ++w) sum += sums[w][threadIdx.x];
    const int i = tile.low[0] + threadIdx.x / (ROWS * COLS), j = tile.low[1] + threadIdx.x / COLS % ROWS, k = tile.low[2] + threadIdx.x % COLS;
    if (i < size[0] && j < size[1] && k < size[2]) out[size.at(i, j, k)] = sum;
}

// One warp a Gaussian, whose box it sweeps 4 rows by 8 columns at a time. No sum is shared, so there are no atomics.
template <bool SOLID>
XCT_FN void measure(const Stamp* stamps, long long count, const float* values, const Size& size, SolidMoments<float>* out) {
    const long long index = thread_index() / WARP;
    if (index >= count || stamps[index].box.is_empty()) return;
    const Stamp stamp = stamps[index];
    const Box& box = stamp.box;
    SolidMoments<float> total{};
    for (int plane = box.low[0]; plane < box.high[0]; ++plane) {
        float falloff;
        const Footprint<float> f = stamp.in<SOLID>(plane, falloff);
        for (int col = box.low[2] + lane() % 8; col < box.high[2]; col += 8) {
            const float dx = col - f.x, level = f.across() * dx * dx, down = f.down(), centre = f.y + f.slope * dx;
            const float* const column = values + size.at(plane, 0, col);
            float one = 0, first = 0, second = 0;
            for (int row = box.low[1] + lane() / 8; row < box.high[1]; row += 4) {
                const float e = row - centre, w = column[(long long)row * size[2]] * pow2(level + down * e * e);
                one += w, first += w * e, second += w * e * e;
            }
            total.add(Moments<float>::of_column(dx, one, first, second), SOLID ? plane - stamp.stack.plane : 0.f, falloff);
        }
    }
    const auto sum = [](float& part) { part = across_warp(part, [](float a, float b) { return a + b; }); };
    Moments<float>& flat = total.flat;
    sum(flat.one), sum(flat.x), sum(flat.e), sum(flat.xx), sum(flat.xe), sum(flat.ee);
    if (SOLID) sum(total.d), sum(total.dd), sum(total.dx), sum(total.de);
    if (lane() == 0) out[index] = total;
}

}  // namespace xct
