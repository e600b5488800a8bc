import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from xct import Geometry, Grid, Scan
from xct.ops import kernels

if "PYTEST_XDIST_WORKER" in os.environ:  # workers share the cores, and threads that wait for one another spin
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored

SHARED = Path(__file__).parents[2] / "shared"


GPUS = ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="session")
def host_driver(tmp_path_factory):
    if torch.cuda.is_available() or sys.platform != "linux":
        pytest.skip("the emulator needs Linux, and takes the place of NVIDIA's driver")
    import emulator

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield emulator.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def emulated_gpu(host_driver):
    import emulator

    with emulator.emulated(host_driver) as gpu:
        yield gpu


def _device(request):
    if request.param == "emulated":
        request.getfixturevalue("emulated_gpu")
    elif not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch.device("cuda", 0)


@pytest.fixture(params=GPUS)
def gpu(request):
    """Runs a test on an emulated CUDA device, or a real one."""
    return _device(request)


@pytest.fixture(params=[*kernels.supported(), *GPUS])
def device(request, monkeypatch):
    """Runs a test on each instruction set that this processor has, and as `gpu` does."""
    if request.param not in kernels.supported():
        yield _device(request)
        return
    monkeypatch.setenv("XCT_SIMD", request.param)
    kernels.load.cache_clear()
    yield torch.device("cpu")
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
    detector |= {"coarse": {"shape": (15, 19), "pixel": 4.5}, "fine": {"shape": (170, 40), "pixel": (2.0, 0.3)}}.get(
        kind, {}
    )
    geometry = Geometry.cone(angles, **distances, **detector)
    if kind == "helical":
        lift = np.outer(np.linspace(-25, 25, 4), (0, 0, 1))
        geometry = replace(geometry, source=geometry.source + lift, center=geometry.center + lift, v=-geometry.v)
    if kind == "free":
        turn = Rotation.from_quat(rng.normal(size=(4, 4)))
        geometry = replace(
            geometry, **{key: turn.apply(getattr(geometry, key)) for key in ("source", "center", "u", "v")}
        )
    return grid, geometry


@pytest.fixture(params=["cone", "parallel", "fan", "coarse", "fine", "helical", "free"])
def setups(request):
    return [make_setup(request.param, seed) for seed in range(3)]


@pytest.fixture
def setup_of():
    return make_setup


class Balls:
    """Three balls whose line integrals are known exactly. Mirroring or turning them moves every one."""

    BALLS = (((7, 4, 0), 9, 0.02), ((-11, -3, 1), 6, 0.05), ((2, -13, -1), 5, 0.035))

    def scan(self, geometry):
        on_ray, direction = geometry.rays()
        images = 0
        for centre, radius, value in self.BALLS:
            miss = np.linalg.norm(np.cross(centre - on_ray, direction), axis=-1)
            images = images + 2 * value * np.sqrt(np.maximum(radius**2 - miss**2, 0))
        grid = (
            Grid((56, 48, 1), (0.8, 0.9, 0.6)) if geometry.rows == 1 else Grid((56, 48, 24), (0.8, 0.9, 1), (1, -1, 0))
        )
        return Scan(images, geometry, grid)

    def free_geometry(self, views):
        geometry = Geometry.cone(np.zeros(views), source_to_axis=110, source_to_detector=170, shape=(70, 74), pixel=1.1)
        turn = Rotation.from_quat(np.random.default_rng(0).normal(size=(views, 4)))
        return replace(geometry, **{key: turn.apply(getattr(geometry, key)) for key in ("source", "center", "u", "v")})

    def worst_error(self, volume):
        """Of the mean inside each ball, relative to its value, and of the mean outside, relative to the least."""
        grid = volume.grid
        points = np.moveaxis(np.indices(grid.shape), 0, -1) * grid.spacing + grid.origin
        depths = [radius - np.linalg.norm(points - centre, axis=-1) for centre, radius, _ in self.BALLS]
        errors = [volume.values[depth > 2].mean() / ball[2] - 1 for depth, ball in zip(depths, self.BALLS, strict=True)]
        air = (np.max(depths, 0) < -2) & (np.linalg.norm(points, axis=-1) < 19)
        return np.abs([*errors, volume.values[air].mean() / 0.02]).max()


@pytest.fixture
def balls():
    return Balls()
