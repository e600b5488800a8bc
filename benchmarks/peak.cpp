// Prints how many single-precision multiply-adds one core does in a second.
#include <chrono>
#include <cstdio>

#include "simd.h"

int main() {
    constexpr int CHAINS = 12;  // enough to hide the latency
    constexpr long ROUNDS = 100000000;
    volatile float seed = 0.999f;
    xct::V values[CHAINS];
    for (auto& value : values) value = xct::splat(seed);
    const xct::V factor = xct::splat(seed);
    const auto start = std::chrono::steady_clock::now();
    for (long round = 0; round < ROUNDS; ++round)
        for (auto& value : values) value = value * factor + factor;
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    for (auto& value : values) seed = xct::sum(value);
    std::printf("%g\n", double(ROUNDS) * CHAINS * xct::W / took.count());
}
