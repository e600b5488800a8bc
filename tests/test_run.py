import json
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from xct import Run, Volume, XctError


@pytest.fixture
def run(setup_of):
    grid, geometry = setup_of("helical")
    values = np.random.default_rng(0).random((3, *grid.shape), np.float32)
    placement = np.eye(4)
    placement[:3] = np.c_[Rotation.from_rotvec((0.3, -1, 2)).as_matrix(), (10, -20, 30)]
    record = json.loads(json.dumps({"method": "tv", "grid": asdict(grid), "scores": {}, "interrupted": False}))
    return Run(
        Volume(values[0], grid, placement),
        record,
        "# µ\n",
        Image.new("L", (4, 3), 7),
        {"means": values[1, 0]},
        {"coarse": values[1]},
        maps={"uncertainty": values[2]},
        report="<p>µ</p>",
        geometry=geometry,
    )


def test_a_saved_run_loads_whole(run, tmp_path):
    run.save(tmp_path)
    (tmp_path / "volume-mine.nrrd").write_text("the user's own")
    loaded = Run.load(tmp_path)
    assert (loaded.record, loaded.recipe, loaded.report) == (run.record, run.recipe, run.report)
    assert (loaded.volume.grid, loaded.folder) == (run.volume.grid, tmp_path)
    assert loaded.preview.tobytes() == run.preview.tobytes()
    np.testing.assert_array_equal(loaded.volume.values, run.volume.values)
    np.testing.assert_allclose(loaded.volume.placement, run.volume.placement, atol=1e-12)
    np.testing.assert_equal([loaded.model, loaded.stages, loaded.maps], [run.model, run.stages, run.maps])
    np.testing.assert_equal(vars(loaded.geometry), vars(run.geometry))
    loaded.save(tmp_path, overwrite=True)
    assert Run.load(tmp_path).record == run.record


def test_a_run_with_no_report_maps_or_geometry_loads(run, tmp_path):
    run.save(tmp_path)
    Run(run.volume, run.record, run.recipe, run.preview, {}, run.stages).save(tmp_path, overwrite=True)
    loaded = Run.load(tmp_path)
    assert (loaded.report, loaded.geometry, loaded.maps, loaded.model) == (None, None, {}, {})
    assert list(loaded.stages) == ["coarse"]
    assert not (tmp_path / "report.html").exists()


def test_a_run_loads_after_its_report_is_taken_away(run, tmp_path):
    run.save(tmp_path)
    (tmp_path / "report.html").unlink()
    assert Run.load(tmp_path).report is None


@pytest.mark.parametrize("name", ["run.json", "volume.nrrd", "model.safetensors", "geometry.safetensors"])
def test_a_damaged_run_gets_one_line(run, tmp_path, name):
    run.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50])
    with pytest.raises(XctError, match=r"^[^\n]*cannot be read[^\n]*$"):
        Run.load(tmp_path)
