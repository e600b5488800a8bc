// The priors and the blur, one thread to a voxel or a cell. prior.h explains the cells.
#pragma once

#include "edge.h"

namespace xct {

// Four times the gradient in a cell. read(offset) gives the voxels.
template <class Read>
XCT_FN void cell_gradient(const Cells& cells, int i, int j, int k, const Read& read, float g[3]) {
    g[0] = g[1] = g[2] = 0;
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
        const bool high[3] = {bool(corner & 4), bool(corner & 2), bool(corner & 1)};
        const float value = read(cells.line(high[0] ? cells.next(0, i) : i, high[1] ? cells.next(1, j) : j) +
                                 (high[2] ? cells.next(2, k) : k));
        for (int axis = 0; axis < 3; ++axis) g[axis] += high[axis] ? value : -value;
    }
}

XCT_FN Cells cells_of(Size size) { return {{size[0], size[1], size[2]}}; }

XCT_FN Metric<float> metric_at(const float* field, long long at, long long count) {
    return {field[at], field[count + at], field[2 * count + at], field[3 * count + at], field[4 * count + at], field[5 * count + at]};
}

XCT_FN Metric<float> metric_of(const Cells& cells, const float* field, int i, int j, int k) {
    return metric_at(field, cells.coarse_line(i / 2, j / 2) + k / 2, cells.coarse_voxels());
}

XCT_KERNEL blur(const float* in, Size size, Triple side, float* out) {
    if (const Place voxel{size}) {
        const auto weight = [&](int axis, int step) { return step ? side.along[axis] : 1 - 2 * side.along[axis]; };
        const auto moved = [&](int axis, int to) { return min(max(to, 0), size[axis] - 1); };
        float total = 0;
#pragma unroll
        for (int tap = 0; tap < 27; ++tap) {
            const int di = tap / 9 - 1, dj = tap / 3 % 3 - 1, dk = tap % 3 - 1;
            if (const float w = weight(0, di) * weight(1, dj) * weight(2, dk); w != 0)
                total += w * in[size.at(moved(0, voxel.i + di), moved(1, voxel.j + dj), moved(2, voxel.k + dk))];
        }
        out[voxel.offset] = total;
    }
}

// One thread a block of cells.
XCT_KERNEL structure_tensor(const float* volume, Size size, float* out) {
    const Cells cells = cells_of(size);
    if (const Place block{Size{{cells.half(0), cells.half(1), cells.half(2)}}}) {
        float products[6] = {};
        for (int corner = 0; corner < 8; ++corner) {
            const auto cell = [&](int axis, int index) { return min(2 * index + (corner >> axis & 1), cells.count(axis) - 1); };
            float g[3];
            cell_gradient(cells, cell(0, block.i), cell(1, block.j), cell(2, block.k), [&](long long at) { return volume[at]; }, g);
#pragma unroll
            for (int row = 0; row < 3; ++row)
                for (int col = 0; col <= row; ++col) products[row * (row + 1) / 2 + col] += g[row] * g[col];
        }
        for (int n = 0; n < 6; ++n) out[n * cells.coarse_voxels() + block.offset] = products[n] / 128;
    }
}

XCT_KERNEL edge_metric(float* field, long long count, Triple scale, float edge) {
    if (const long long at = thread_index(); at < count) {
        const Metric<float> m = Metric<float>::following(metric_at(field, at, count), scale.along, edge);
        const float parts[] = {m.xx, m.yx, m.yy, m.zx, m.zy, m.zz};
        for (int n = 0; n < 6; ++n) field[n * count + at] = parts[n];
    }
}

// The first half of prior.h's step. Here `duals` are [3, x, y, z], with a cell at its lowest voxel.
XCT_KERNEL prior_ascend(const float* ahead, const float* push, Size size, short* duals, const float* metric, float weight) {
    const Cells cells = cells_of(size);
    if (const Place cell{size}; cell && cell.i < cells.count(0) && cell.j < cells.count(1) && cell.k < cells.count(2)) {
        float g[3], p[3];
        cell_gradient(cells, cell.i, cell.j, cell.k, [&](long long at) { return greater(ahead[at] + push[at], 0.f); }, g);
        for (int n = 0; n < 3; ++n) p[n] = duals[n * size.count() + cell.offset] * (1 / DUAL_UNIT);
        metric_of(cells, metric, cell.i, cell.j, cell.k).ascend(g, p, weight);
        for (int n = 0; n < 3; ++n) duals[n * size.count() + cell.offset] = short(p[n] * DUAL_UNIT);
    }
}

// The second half. A voxel works out the flows of its eight cells again, which saves three volumes of memory.
XCT_KERNEL prior_descend(float* ahead, float* current, float* push, Size size, const short* duals, const float* metric,
                         float weight, float momentum) {
    const Cells cells = cells_of(size);
    if (const Place voxel{size}) {
        float move = 0;
#pragma unroll
        for (int corner = 0; corner < 8; ++corner) {
            const bool high[3] = {bool(corner & 4), bool(corner & 2), bool(corner & 1)};
            int cell[3] = {voxel.i, voxel.j, voxel.k};
            bool exists = true;
            for (int axis = 0; axis < 3; ++axis) {
                cell[axis] -= high[axis] && size[axis] > 1;
                exists &= cell[axis] >= 0 && cell[axis] < cells.count(axis);
            }
            if (!exists) continue;
            float p[3], flow[3];
            for (int n = 0; n < 3; ++n) p[n] = duals[n * size.count() + size.at(cell[0], cell[1], cell[2])] * (1 / DUAL_UNIT);
            metric_of(cells, metric, cell[0], cell[1], cell[2]).flow(p, weight, flow);
            for (int axis = 0; axis < 3; ++axis) move += high[axis] ? -flow[axis] : flow[axis];
        }
        advance(ahead[voxel.offset], current[voxel.offset], move, momentum);
        push[voxel.offset] = move;
    }
}

XCT_KERNEL tv_gradient(const float* volume, Size size, float tiny, float* out) {
    const Cells cells = cells_of(size);
    if (const Place voxel{size}) {
        const auto unit = [&](int i, int j, int k, float* g) {
            const float centre = volume[size.at(i, j, k)];
            g[0] = volume[size.at(cells.next(0, i), j, k)] - centre;
            g[1] = volume[size.at(i, cells.next(1, j), k)] - centre;
            g[2] = volume[size.at(i, j, cells.next(2, k))] - centre;
            normalise(g, tiny);
        };
        float g[3];
        unit(voxel.i, voxel.j, voxel.k, g);
        float total = -(g[0] + g[1] + g[2]);
        if (voxel.i) unit(voxel.i - 1, voxel.j, voxel.k, g), total += g[0];
        if (voxel.j) unit(voxel.i, voxel.j - 1, voxel.k, g), total += g[1];
        if (voxel.k) unit(voxel.i, voxel.j, voxel.k - 1, g), total += g[2];
        out[voxel.offset] = total;
    }
}

}  // namespace xct
