import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = """
#include "adam.h"
#include "edge.h"
#include "ray.h"
using namespace xct;
__global__ void use(Gaussian<float>* g, Projection view, Sampling grid, SolidMoments<float> m, Adam adam,
                    const View* rays, Lattice lattice, Metric<float>* metric, float* out) {
    g[1] = Splat<float>(g[0], view).gradient(g[0], view, m.flat, out[0], out[1]);
    const Solid<float> solid(g[0], grid);
    m.add(m.flat, out[0], solid.cut(out[0], out[1], out[2]).height);
    g[2] = solid.gradient(g[0], m);
    out[3] = adam.step(threadIdx.x, out[0], out[1], out[2], out[4]);
    Ray(*rays, lattice, 1, 2).trace(lattice, 0, 9, [&](long long at, float weight) { out[at] += weight; });
    Metric<float>::from_structure(*metric).ascend(out, out + 3, 1.f);
}
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_shared_maths_compiles_as_device_code(tmp_path):
    (tmp_path / "use.cu").write_text(SOURCE)
    includes = [f"-I{ROOT}/xct/ops/csrc", f"-I{ROOT}/plugins/r2-gaussian/xct_r2_gaussian/csrc"]
    command = ["nvcc", "-std=c++17", "-Werror", "all-warnings", *includes, "-ptx", "use.cu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "ex2.approx" in (tmp_path / "use.ptx").read_text()
