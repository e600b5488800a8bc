// The core's CUDA kernels. xct.ops.cuda.launchers gives them the signatures of module.cpp.
#include "device.cuh"
// After device.cuh, which makes their functions device functions.
#include "prior.cuh"
#include "projector.cuh"
#include "ssim.cuh"
