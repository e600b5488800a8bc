// The Gaussian CPU kernels, as Python sees them.
#include "binding.h"
#include "rasterizer.h"
#include "voxelizer.h"
// After simd.h, whose overloads their templates must see.
#include "adam.h"
#include "variation.h"

using namespace xct;

namespace {

using Triple = std::array<float, 3>;

Table table(const Array<2>& rows) { return {rows.data(), int64_t(rows.shape(1))}; }

Rasterizer rasterizer(const Array<2>& gaussians, const Array<2>& image, const Array<2>& camera, float cutoff,
                      float blur, bool rectified) {
    const Projection view(camera.data(), blur, rectified);
    return {table(gaussians), view, int(image.shape(0)), int(image.shape(1)), cutoff};
}

Voxelizer voxelizer(const Array<2>& gaussians, const Array<3>& volume, Array<1> origin, Triple spacing, float cutoff) {
    const Sampling grid(origin.data(), spacing.data());
    return {table(gaussians), grid, int(volume.shape(0)), int(volume.shape(1)), int(volume.shape(2)), cutoff};
}

int64_t rasterize(Array<2> gaussians, Array<2> image, Array<2> camera, float cutoff, float blur, bool rectified,
                  int threads) {
    return rasterizer(gaussians, image, camera, cutoff, blur, rectified).forward(image.data(), threads);
}

void rasterize_backward(Array<2> gaussians, Array<2> image, Array<2> camera, float cutoff, float blur, bool rectified,
                        Array<2> gradient, std::optional<Array<2>> pull, int threads) {
    rasterizer(gaussians, image, camera, cutoff, blur, rectified)
        .backward(image.data(), table(gradient), pull ? table(*pull) : Table{}, threads);
}

void voxelize(Array<2> gaussians, Array<3> volume, Array<1> origin, Triple spacing, float cutoff, int threads) {
    voxelizer(gaussians, volume, origin, spacing, cutoff).forward(volume.data(), threads);
}

void voxelize_backward(Array<2> gaussians, Array<3> volume, Array<1> origin, Triple spacing, float cutoff,
                       Array<2> gradient, int threads) {
    voxelizer(gaussians, volume, origin, spacing, cutoff).backward(volume.data(), table(gradient), threads);
}

void variation(Array<3> volume, float weight, Array<3> out, int threads) {
    const Size size{{int(volume.shape(0)), int(volume.shape(1)), int(volume.shape(2))}};
    const float* const values = volume.data();
    parallel_runs(size[0], 8, threads, [=, out = out.data()](int first, int last) {
        for (int i = first; i < last; ++i)
            for (int j = 0; j < size[1]; ++j)
                for (int k = 0; k < size[2]; ++k) out[size.at(i, j, k)] = weight * variation_gradient(values, size, i, j, k);
    });
}

// `state` is [value, gradient, raw, mean, square]. The gradient is left at zero for the next step.
void adam_step(Array<3> state, Array<1> rates, float beta1, float beta2, float low, float high, int threads) {
    const Adam adam{rates.data(), beta1, beta2, low, high};
    const int64_t count = state.shape(2);
    const auto part = [&](int k) { return Table{state.data() + k * PARAMETERS * count, count}; };
    const Table values = part(0), gradients = part(1), raws = part(2), means = part(3), squares = part(4);
    parallel_runs(values.blocks(), 8 * GRAIN, threads, [&](int64_t first, int64_t last) {
        const Adam local = adam;
        for (int row = 0; row < PARAMETERS; ++row)
            for (int64_t b = first; b < last; ++b) {
                V raw = raws.get(row, b), mean = means.get(row, b), square = squares.get(row, b);
                values.set(row, b, local.step(row, gradients.get(row, b), raw, mean, square));
                raws.set(row, b, raw), means.set(row, b, mean), squares.set(row, b, square), gradients.set(row, b, V{});
            }
    });
}

}  // namespace

XCT_KERNELS(module) {
    define(module, "rasterize", rasterize);
    define(module, "rasterize_backward", rasterize_backward);
    define(module, "voxelize", voxelize);
    define(module, "voxelize_backward", voxelize_backward);
    define(module, "variation", variation);
    define(module, "adam_step", adam_step);
}
