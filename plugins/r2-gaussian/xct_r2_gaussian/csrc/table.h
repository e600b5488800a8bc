// Parameters stored [PARAMETERS, count], so that a vector holds one parameter of neighbouring Gaussians.
#pragma once

#include "canvas.h"

namespace xct {

struct Table {
    float* data;
    int64_t count;

    int64_t blocks() const { return vectors(count); }
    XCT_FN I present(int64_t block) const { return lane_index() < int(std::min<int64_t>(count - block * W, W)); }
    XCT_FN V get(int row, int64_t block) const { return load(data + row * count + block * W, count - block * W); }
    XCT_FN void set(int row, int64_t block, V v) const { store(data + row * count + block * W, v, count - block * W); }
    XCT_FN void add(int row, int64_t block, V v, I live) const { set(row, block, get(row, block) + (live ? v : V{})); }

    XCT_FN Gaussian<V> gaussian(int64_t block) const {
        return Gaussian<V>::from_rows([&](int row) { return get(row, block); });
    }

    XCT_FN void add(int64_t block, const Gaussian<V>& g, I live) const {
        g.to_rows([&](int row, V value) { add(row, block, value, live); });
    }
};

constexpr int GRAIN = 32;  // blocks in a task

}  // namespace xct
