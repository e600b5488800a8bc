// The Gaussian CUDA kernels. xct_r2_gaussian.cuda gives them the signatures of module.cpp.
//
// Whatever changes from one training step to the next is read through a pointer, so that one CUDA graph serves all.
#include "device.cuh"
// After device.cuh, which makes their functions device functions.
#include "adam.h"
#include "stamps.cuh"
#include "variation.h"

namespace xct {

XCT_FN Gaussian<float> gaussian_at(const float* table, long long count, long long index) {
    return Gaussian<float>::from_rows([&](int row) { return table[row * count + index]; });
}

XCT_FN void add_to(float* table, long long count, long long index, const Gaussian<float>& g) {
    g.to_rows([&](int row, float value) { table[row * count + index] += value; });
}

XCT_KERNEL stamp_splats(const float* table, long long count, const float* camera, float blur, int rectified, Size size,
                        float cutoff, Stamp* stamps, Box* groups) {
    prepare(count, stamps, groups, [&](long long index) {
        const Splat<float> seen(gaussian_at(table, count, index), Projection(camera, blur, rectified));
        return Stamp({seen.footprint, 0, 1, 0, 0}, seen.depth > 0, cutoff, size);
    });
}

XCT_KERNEL stamp_solids(const float* table, long long count, const float* origin, Triple spacing, Size size, float cutoff,
                        Stamp* stamps, Box* groups) {
    prepare(count, stamps, groups, [&](long long index) {
        return Stamp(Solid<float>(gaussian_at(table, count, index), Sampling(origin, spacing.along)), true, cutoff, size);
    });
}

XCT_KERNEL draw_splats(const Stamp* stamps, const Box* groups, long long count, float* image, Size size) {
    draw<false>(stamps, groups, count, image, size);
}

XCT_KERNEL draw_solids(const Stamp* stamps, const Box* groups, long long count, float* volume, Size size) {
    draw<true>(stamps, groups, count, volume, size);
}

using Sums = SolidMoments<float>;

XCT_KERNEL measure_splats(const Stamp* stamps, long long count, const float* image, Size size, Sums* moments) {
    measure<false>(stamps, count, image, size, moments);
}

XCT_KERNEL measure_solids(const Stamp* stamps, long long count, const float* volume, Size size, Sums* moments) {
    measure<true>(stamps, count, volume, size, moments);
}

// One thread a Gaussian. `pull` may be null.
XCT_KERNEL splat_gradients(const float* table, long long count, const float* camera, float blur, int rectified, Size size,
                           const Stamp* stamps, const Sums* moments, float* gradient, float* pull) {
    const long long index = thread_index();
    if (index >= count || stamps[index].box.is_empty()) return;
    const Gaussian<float> g = gaussian_at(table, count, index);
    const Projection view(camera, blur, rectified);
    float x, y;
    add_to(gradient, count, index, Splat<float>(g, view).gradient(g, view, moments[index].flat, x, y));
    if (pull) pull[index] += pull_strength(x, y, size[1], size[2]), pull[count + index] += 1;
}

XCT_KERNEL solid_gradients(const float* table, long long count, const float* origin, Triple spacing, const Stamp* stamps,
                           const Sums* moments, float* gradient) {
    const long long index = thread_index();
    if (index >= count || stamps[index].box.is_empty()) return;
    const Gaussian<float> g = gaussian_at(table, count, index);
    add_to(gradient, count, index, Solid<float>(g, Sampling(origin, spacing.along)).gradient(g, moments[index]));
}

// One thread a voxel.
XCT_KERNEL variation(const float* volume, Size size, float weight, float* out) {
    if (const Place voxel{size}) out[voxel.offset] = weight * variation_gradient(volume, size, voxel.i, voxel.j, voxel.k);
}

// One thread a parameter. `state` is [value, gradient, raw, mean, square], each a table.
XCT_KERNEL adam_step(float* state, long long count, const float* rates, float beta1, float beta2, float low, float high) {
    const long long part = PARAMETERS * count;
    if (const long long at = thread_index(); at < part) {
        float* const own = state + at;
        own[0] = Adam{rates, beta1, beta2, low, high}.step(int(at / count), own[part], own[2 * part], own[3 * part], own[4 * part]);
        own[part] = 0;
    }
}

}  // namespace xct
