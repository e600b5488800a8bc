// Joseph's method for one ray: a bilinear sample in every voxel plane across the ray's steepest axis.
// Twin: xct.ops.reference.project.
#pragma once

#include "scalar.h"

namespace xct {

// One view in voxel indices. The ray of pixel (row, col) is origin + t * direction, each linear in row and col.
struct View {
    double origin[3], origin_col[3], origin_row[3], direction[3], direction_col[3], direction_row[3];
};

struct Lattice {
    int size[3];
    float spacing[3];
    XCT_FN long long stride(int axis) const { return axis == 0 ? 1LL * size[1] * size[2] : axis == 1 ? size[2] : 1; }
};

struct Ray {
    int axis;                  // the one it steps along
    float start[3], slope[3];  // in plane s it is at start + s * slope
    float length;              // mm from one plane to the next

    // The first `axes` axes are candidates for stepping.
    XCT_FN Ray(const View& view, const Lattice& grid, int row, int col, int axes = 3) : axis(0) {
        double o[3], d[3], squared = 0;
        for (int k = 0; k < 3; ++k) {
            o[k] = view.origin[k] + col * view.origin_col[k] + row * view.origin_row[k];
            d[k] = view.direction[k] + col * view.direction_col[k] + row * view.direction_row[k];
            if (k < axes && fabs(d[k]) > fabs(d[axis]) * (1 + 1e-9)) axis = k;
        }
        for (int k = 0; k < 3; ++k) {
            const double ratio = d[k] / d[axis];
            slope[k] = ratio;
            start[k] = o[k] - o[axis] * ratio;
            squared += ratio * ratio * grid.spacing[k] * grid.spacing[k];
        }
        length = sqrt(squared);
    }

    // Narrows the planes [first, last) to those in which the ray is within a voxel of the grid along axis k.
    XCT_FN void clip(int k, const Lattice& grid, int& first, int& last) const {
        const float step = fabsf(slope[k]) > 1e-20f ? slope[k] : 1e-20f;
        const float a = (-1 - start[k]) / step, b = (grid.size[k] - start[k]) / step, low = first, high = last;
        first = int(ceilf(lesser(greater(lesser(a, b), low), high)));
        last = int(ceilf(lesser(greater(greater(a, b), low), high)));
    }

    // Calls visit(voxel offset, weight) for each voxel that the ray samples in planes [first, last).
    template <class Visit>
    XCT_FN void trace(const Lattice& grid, int first, int last, const Visit& visit) const {
        const int p = (axis + 1) % 3, q = (axis + 2) % 3;
        clip(p, grid, first, last);
        clip(q, grid, first, last);
        const long long along = grid.stride(axis), across = grid.stride(p), up = grid.stride(q);
        const float x0 = start[p], y0 = start[q], dx = slope[p], dy = slope[q], step = length;  // so that they stay in registers
        const unsigned width = grid.size[p], height = grid.size[q];
        for (int s = first; s < last; ++s) {
            const float x = x0 + s * dx, y = y0 + s * dy;
            const int i = int(floorf(x)), j = int(floorf(y));
            const float wx[2] = {i + 1 - x, x - i}, wy[2] = {(j + 1 - y) * step, (y - j) * step};
            for (int di = 0; di < 2; ++di)
                for (int dj = 0; dj < 2; ++dj)
                    if (unsigned(i + di) < width && unsigned(j + dj) < height)
                        visit(s * along + (i + di) * across + (j + dj) * up, wx[di] * wy[dj]);
        }
    }
};

}  // namespace xct
