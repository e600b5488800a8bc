// The projector and its adjoint for a few slices seen by level rays, as in a fan-beam scan. Vectors along z would be
// nearly empty, so each slice is worked by itself, with vectors across the detector or along a line of voxels.
#pragma once

#include "projector.h"

namespace xct {

// data[index], where `data` has 2 W floats to spare at its end. Neighbouring indices need no gather.
XCT_FN V fetch(const float* data, I index) {
    const int base = std::min(index[0], index[W - 1]);
    const I offset = index - base;
    return bits((offset & -2 * W) != 0) ? gather(data, index) : pick(load(data + base), load(data + base + W), offset);
}

// The rays of every view that step along one axis, stored [view, col] for vectors to read.
class LevelRays {
    const Lattice& grid;
    const Detector& detector;
    const std::vector<Sheet>& sheets;
    const int axis, width, pitch;
    std::vector<float> sides, slopes, lengths;  // the length is 0 for any other ray
    std::vector<Span> columns;                  // of each view, that hold all its rays

    int64_t voxel(int s, int j, int k) const { return s * grid.stride(axis) + j * grid.stride(1 - axis) + k; }

    // Calls use(pixel, weight) for the rows of a column that sample slice k.
    template <class Use>
    XCT_FN void rows_of(int view, int col, int k, const Use& use) const {
        const int64_t column = int64_t(view) * detector.cols + col;
        const float length = lengths[int64_t(view) * pitch + col];
        for (int row = 0; length && row < detector.rows; ++row)
            if (const float share = 1 - magnitude(sheets[column].z + row * sheets[column].rise - k); share > 0)
                use(column * detector.rows + row, share * length);
    }

  public:
    LevelRays(const Lattice& grid, const Detector& detector, const std::vector<Sheet>& sheets, int axis)
        : grid(grid), detector(detector), sheets(sheets), axis(axis), width(grid.size[1 - axis]), pitch(detector.cols + 3 * W),
          sides(int64_t(detector.count) * pitch), slopes(sides.size()), lengths(sides.size()), columns(detector.count) {
        for (int view = 0; view < detector.count; ++view) {
            Span& span = columns[view] = {detector.cols, 0};
            for (int col = 0; col < pitch; ++col) {
                const Sheet& sheet = sheets[int64_t(view) * detector.cols + std::min(col, detector.cols - 1)];
                const int64_t at = int64_t(view) * pitch + col;
                sides[at] = sheet.side, slopes[at] = sheet.side_slope;
                if (col < detector.cols && sheet.axis == axis && sheet.first < sheet.last)
                    lengths[at] = root(sheet.flat), span = {std::min(span.first, col), col + 1};
            }
        }
    }

    // Tasks are views.
    void project(const float* volume, int k, float* images, int threads) const {
        const int64_t line = width + 3 * W;
        std::vector<float> slice(grid.size[axis] * line);  // each line starts with a zero
        for (int s = 0; s < grid.size[axis]; ++s)
            for (int j = 0; j < width; ++j) slice[s * line + j + 1] = volume[voxel(s, j, k)];
        parallel_for(detector.count, threads, [&](int view) {
            for (int col = columns[view].first; col < columns[view].last; col += W) {
                const V side = load(&sides[int64_t(view) * pitch + col]), slope = load(&slopes[int64_t(view) * pitch + col]);
                V total{};
                for (int s = 0; s < grid.size[axis]; ++s) {
                    const V at = clamp(side + float(s) * slope, -1, width), base = round_down(at);
                    const V left = fetch(&slice[s * line], to_int(base) + 1), right = fetch(&slice[s * line + 1], to_int(base) + 1);
                    total += left + (at - base) * (right - left);
                }
                for (int n = 0; n < W; ++n) rows_of(view, col + n, k, [&](int64_t at, float weight) { images[at] += weight * total[n]; });
            }
        });
    }

    // Tasks are lines of voxels. A voxel gathers from the columns that pass between its two neighbours.
    void adjoint(const float* images, int k, float* volume, int threads) const {
        std::vector<float> values(sides.size());
        for (int view = 0; view < detector.count; ++view)
            for (int col = columns[view].first; col < columns[view].last; ++col)
                rows_of(view, col, k, [&](int64_t at, float weight) { values[int64_t(view) * pitch + col] += weight * images[at]; });
        parallel_for(grid.size[axis], threads, [&](int s) {
            Buffer line(width);
            for (int view = 0; view < detector.count; ++view) {
                const Span span = columns[view];
                if (span.first >= span.last) continue;
                const View& v = detector.views[view];
                const int a = axis, b = 1 - axis;
                const double along = v.origin[a] - s, shift = v.origin_col[a] * v.direction[b] - v.origin_col[b] * v.direction[a];
                const float top = v.origin[b] * v.direction[a] - along * v.direction[b], top_slope = -v.direction[a];
                const float bottom = along * v.direction_col[b] - v.origin[b] * v.direction_col[a] + shift, bottom_slope = v.direction_col[a];
                const auto column_through = [&](V j) { return clamp((top + j * top_slope) / (bottom + j * bottom_slope), span.first - 1, span.last); };
                const int64_t first = int64_t(view) * pitch;
                for (int start = 0; start < width; start += W) {
                    const V j = lesser(iota() + float(start), splat(width - 1)), one = column_through(j - 1.f), other = column_through(j + 1.f);
                    const V last = lesser(greater(one, other), splat(span.last - 1));
                    V total{};
                    for (V col = greater(round_up(lesser(one, other)), splat(span.first)); bits(col <= last); col += 1.f) {
                        const I at = to_int(lesser(col, splat(detector.cols)));
                        const V miss = fetch(&sides[first], at) + float(s) * fetch(&slopes[first], at) - j;
                        total += greater(1.f - magnitude(miss), V{}) * fetch(&values[first], at);
                    }
                    store(line.data() + start, load(line.data() + start) + total);
                }
            }
            for (int j = 0; j < width; ++j) volume[voxel(s, j, k)] += line.data()[j];
        });
    }
};

// Calls work(rays, slice) for both axes and every slice.
template <class Work>
void by_slice(const Lattice& grid, const Detector& detector, int threads, const Work& work) {
    const auto sheets = sheets_of(detector, grid, threads);
    for (int axis = 0; axis < 2; ++axis) {
        const LevelRays rays(grid, detector, sheets, axis);
        for (int k = 0; k < grid.size[2]; ++k) work(rays, k);
    }
}

}  // namespace xct
