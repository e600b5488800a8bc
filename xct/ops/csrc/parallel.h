// Runs independent tasks on several threads.
#pragma once

#include <atomic>
#include <thread>

#include "simd.h"

namespace xct {

// Gaussian tails are denormal, and x86 takes a hundred times longer over those than over zeros.
struct FlushDenormals {
#ifdef __SSE2__
    const unsigned saved = _mm_getcsr();
    FlushDenormals() { _mm_setcsr(saved | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

// Calls task(0) to task(count - 1). Tasks write to separate memory, so no result depends on the thread count.
template <class Task>
void parallel_for(int64_t count, int threads, const Task& task) {
    std::atomic<int64_t> next{0};
    const auto work = [&] {
        [[maybe_unused]] FlushDenormals flush;
        for (int64_t index; (index = next++) < count;) task(index);
    };
    if (count < 2 || threads < 2) return work();
#ifdef _OPENMP
#pragma omp parallel num_threads(threads)
    work();
#else
    std::vector<std::thread> helpers;
    for (int k = 1; k < std::min<int64_t>(threads, count); ++k) helpers.emplace_back(work);
    work();
    for (auto& helper : helpers) helper.join();
#endif
}

// Calls task(first, last) on runs of `grain` items that together cover 0 to `count`.
template <class Task>
void parallel_runs(int64_t count, int64_t grain, int threads, const Task& task) {
    parallel_for((count + grain - 1) / grain, threads,
                 [&](int64_t run) { task(run * grain, std::min(count, (run + 1) * grain)); });
}

}  // namespace xct
