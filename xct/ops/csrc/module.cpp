// The core's CPU kernels, as Python sees them.
#include "binding.h"
#include "blur.h"
#include "level.h"
#include "prior.h"
#include "projector.h"
#include "smear.h"
#include "ssim.h"

using namespace xct;

namespace {

using Triple = std::array<float, 3>;

// How many of base, avx2 and avx512 this processor runs.
int instruction_sets() {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 1;
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return wide ? 3 : 2;
#else
    return 1;
#endif
}

Lattice lattice(const Array<3>& volume, Triple spacing = {}) {
    return {{int(volume.shape(0)), int(volume.shape(1)), int(volume.shape(2))}, {spacing[0], spacing[1], spacing[2]}};
}

Detector detector(const Array<3, double>& views, const Array<3>& images) {
    return {reinterpret_cast<const View*>(views.data()), int(images.shape(0)), int(images.shape(1)), int(images.shape(2))};
}

// A `group` of 0 traces ray by ray, and one of -1 slice by slice.
void project(Array<3> volume, Array<3> images, Array<3, double> views, Triple spacing, int group, int threads) {
    const Lattice grid = lattice(volume, spacing);
    if (group < 0)
        by_slice(grid, detector(views, images), threads, [&](const LevelRays& rays, int k) { rays.project(volume.data(), k, images.data(), threads); });
    else if (group) project_upright(volume.data(), grid, detector(views, images), group, images.data(), threads);
    else project_rays(volume.data(), grid, detector(views, images), images.data(), threads);
}

void adjoint(Array<3> volume, Array<3> images, Array<3, double> views, Triple spacing, int group, int threads) {
    const Lattice grid = lattice(volume, spacing);
    if (group < 0)
        by_slice(grid, detector(views, images), threads, [&](const LevelRays& rays, int k) { rays.adjoint(images.data(), k, volume.data(), threads); });
    else if (group) adjoint_upright(images.data(), grid, detector(views, images), group, volume.data(), threads);
    else adjoint_rays(images.data(), grid, detector(views, images), volume.data(), threads);
}

void smear(Array<3> volume, Array<3> images, Array<3> cameras, bool upright, bool by_depth, float floor, int threads) {
    const Smear job{images.data(), reinterpret_cast<const Camera*>(cameras.data()), int(images.shape(0)),
                    int(images.shape(1)), int(images.shape(2)), upright, by_depth};
    job.into(volume.data(), lattice(volume).size, floor, threads);
}

void ssim_each(Array<3> x, Array<3> y, Array<1> out, int threads) {
    const int64_t rows = x.shape(1), cols = x.shape(2);
    parallel_for(x.shape(0), threads, [&](int64_t n) {
        out(n) = ssim(x.data() + n * rows * cols, y.data() + n * rows * cols, rows, cols, 0, nullptr, 1);
    });
}

double image_loss_gradient(Array<2> x, Array<2> y, float weight, Array<2> gradient, int threads) {
    return ssim(x.data(), y.data(), x.shape(0), x.shape(1), weight, gradient.data(), threads);
}

Cells cells(const Array<3>& volume) { return {{int(volume.shape(0)), int(volume.shape(1)), int(volume.shape(2))}}; }

void blur_into(Array<3> in, Array<3> out, Triple side, int threads) {
    blur(in.data(), out.data(), cells(in).size, side.data(), threads);
}

void structure_into(Array<3> volume, Array<4> out, int threads) {
    structure_tensor(volume.data(), cells(volume), out.data(), threads);
}

void structure_to_metric(Array<4> field, Triple scale, float edge, int threads) {
    edge_metric(field.data(), field.size() / 6, scale.data(), edge, threads);
}

void prior_step(Array<3> ahead, Array<3> current, Array<3> push, Array<4, int16_t> duals, Array<4> metric, float weight,
                float momentum, int threads) {
    PriorStep{cells(ahead), ahead.data(), current.data(), push.data(), duals.data(), metric.data(), weight, momentum}.run(threads);
}

void tv_gradient_into(Array<3> volume, float tiny, Array<3> out, int threads) {
    tv_gradient(volume.data(), cells(volume), tiny, out.data(), threads);
}

}  // namespace

XCT_KERNELS(module) {
    module.attr("LANES") = W;
    define(module, "instruction_sets", instruction_sets);
    define(module, "project", project);
    define(module, "adjoint", adjoint);
    define(module, "smear", smear);
    define(module, "ssim_each", ssim_each);
    define(module, "image_loss_gradient", image_loss_gradient);
    define(module, "blur", blur_into);
    define(module, "structure_tensor", structure_into);
    define(module, "edge_metric", structure_to_metric);
    define(module, "prior_step", prior_step);
    define(module, "tv_gradient", tv_gradient_into);
}
