import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from xct import Geometry, Grid
from xct.ops import kernels

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(params=kernels.supported())
def simd(request, monkeypatch):
    """Runs a test on each instruction set that this processor has."""
    monkeypatch.setenv("XCT_SIMD", request.param)
    kernels.load.cache_clear()
    yield
    kernels.load.cache_clear()


@pytest.fixture
def shared():
    if not SHARED.exists():
        pytest.skip("needs the public test data")
    return SHARED


@pytest.fixture
def cli(tmp_path):
    def run(*words, code=0, **options):
        command = [sys.executable, "-m", "xct", *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


def make_setup(kind, seed=0):
    """A grid and a geometry in which nothing is square, centred or a multiple of a vector's width."""
    rng = np.random.default_rng(seed)
    grid = Grid(rng.integers(33, 44, 3), rng.uniform(0.8, 1.2, 3), rng.uniform(-2, 2, 3))
    angles = rng.uniform(0, 2 * np.pi, 4)
    distances = {"source_to_axis": 110.0, "source_to_detector": 170.0}
    detector = {"shape": (57, 70), "pixel": (1.2, 1.3), "offset": (3.0, -2.0)}
    if kind == "parallel":
        return grid, Geometry.parallel(angles, **detector)
    if kind == "fan":
        return Grid((*grid.shape[:2], 1), grid.spacing), Geometry.fan(angles, **distances, cols=70, pixel=1.2, offset=3)
    detector |= {"coarse": {"shape": (15, 19), "pixel": 4.5}, "fine": {"shape": (170, 40), "pixel": (2.0, 0.3)}}.get(kind, {})
    geometry = Geometry.cone(angles, **distances, **detector)
    if kind == "helical":
        lift = np.outer(np.linspace(-25, 25, 4), (0, 0, 1))
        geometry = replace(geometry, source=geometry.source + lift, center=geometry.center + lift, v=-geometry.v)
    if kind == "free":
        turn = Rotation.from_quat(rng.normal(size=(4, 4)))
        geometry = replace(geometry, **{key: turn.apply(getattr(geometry, key)) for key in ("source", "center", "u", "v")})
    return grid, geometry


@pytest.fixture(params=["cone", "parallel", "fan", "coarse", "fine", "helical", "free"])
def setups(request):
    return [make_setup(request.param, seed) for seed in range(3)]


@pytest.fixture
def setup_of():
    return make_setup
