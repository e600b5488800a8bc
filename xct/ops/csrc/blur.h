// A three-tap blur [a, 1 - 2a, a] along each axis. Edges are repeated, which keeps the operator symmetric.
// Twin: xct.ops.reference.blur.
#pragma once

#include "parallel.h"
#include "resample.h"

namespace xct {

inline void blur(const float* in, float* out, const int size[3], const float side[3], int threads) {
    const int depth = size[2];
    parallel_for(size[0], threads, [&](int i) {
        Line line(depth);
        float* const mixed = line.data;
        const float a = side[2];
        for (int j = 0; j < size[1]; ++j) {
            const float* rows[9];
            float weights[9];
            int count = 0;
            for (int di = -1; di < 2; ++di)
                for (int dj = -1; dj < 2; ++dj) {
                    const int64_t x = std::clamp(i + di, 0, size[0] - 1), y = std::clamp(j + dj, 0, size[1] - 1);
                    rows[count] = in + (x * size[1] + y) * depth;
                    weights[count] = (di ? side[0] : 1 - 2 * side[0]) * (dj ? side[1] : 1 - 2 * side[1]);
                    count += weights[count] != 0;
                }
            for (int k = 0; k < depth; k += W) {
                V total{};
                for (int n = 0; n < count; ++n) total += weights[n] * load(rows[n] + k, depth - k);
                store(mixed + k, total);
            }
            mixed[-1] = mixed[0], mixed[depth] = mixed[depth - 1];
            float* const row = out + (int64_t(i) * size[1] + j) * depth;
            for (int k = 0; k < depth; k += W)
                store(row + k, (1 - 2 * a) * load(mixed + k) + a * (load(mixed + k - 1) + load(mixed + k + 1)), depth - k);
        }
    });
}

}  // namespace xct
