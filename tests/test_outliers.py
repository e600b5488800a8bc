"""Zingers and stripes are removed, and fine detail that looks like them stays."""

import flawed
import numpy as np
import pytest

import xct
from xct import Scan, preprocess
from xct.io.frames import Frames
from xct.preprocess.reference_fields import average_field
from xct.preprocess.rings import suppress_evident_rings
from xct.solvers.noise import estimate_reliability

GEOMETRY = flawed.cone()
BODY = [((1, -1, 0), 17, 0.04)]


def wire(start, end):
    return [(point, 0.6, 0.2) for point in np.linspace(start, end, 80)]


DETAIL = {
    "wire": wire((5, 3, -15), (-4, 8, 15)),
    "wire on the axis": wire((0, 0, -20), (0, 0, 20)),
    "pore": [((6, 2, 3), 1.2, -0.04)],
    "dense particle": [((-8, 5, -4), 0.9, 0.8)],
    "beads": [((x, y, 15), 1.6, 0.5) for x in (-13, 0, 13) for y in (-13, 0, 13)],
    "shell about the axis": [((0, 0, 0), 12, 0.3), ((0, 0, 0), 11.3, -0.3)],
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("change", [-0.7, 1.5])
def test_bright_and_dark_spots_are_removed_wherever_they_fall(seed, change):
    clean = flawed.measure(flawed.specimen(seed), GEOMETRY)
    is_hit = np.random.default_rng(seed).random(GEOMETRY.shape) < 3e-4
    scan = clean.replace(projections=clean.projections + change * is_hit)
    left = np.abs(preprocess.remove_outliers(scan).projections - clean.projections)
    assert np.mean(left[is_hit] < 0.2) > 0.75
    assert np.count_nonzero(left[~is_hit]) < 0.1 * is_hit.sum()


@pytest.mark.parametrize("name", DETAIL)
@pytest.mark.parametrize("step", [preprocess.remove_outliers, suppress_evident_rings, preprocess.calibrate])
def test_fine_detail_stays(name, step):
    scan = flawed.measure(BODY + DETAIL[name], GEOMETRY)
    detail = np.linalg.norm(flawed.blurred(flawed.project(DETAIL[name], GEOMETRY)))
    assert np.linalg.norm(step(scan).projections - scan.projections) < 0.01 * detail


def test_stripes_are_removed_with_no_flag(tmp_path):
    clean = flawed.measure(flawed.specimen(), GEOMETRY).projections
    rng = np.random.default_rng(0)
    stripes = rng.normal(0, 0.05, 64) * (rng.random(64) < 0.15)
    folder = flawed.write_tiffs(tmp_path / "scan", clean + stripes)
    errors = [
        np.linalg.norm(xct.prep(folder, rings=rings, **flawed.FLAGS).projections - clean) for rings in (None, False)
    ]
    assert errors[0] < 0.6 * errors[1]


def test_rays_count_for_what_they_are_worth():
    images = flawed.blurred(flawed.project([*BODY, ((5, 2, 0), 8, 0.3)], GEOMETRY))
    reliability = estimate_reliability(flawed.noisy(images, 3000).astype(np.float32))
    assert reliability[images > 5].mean() < 0.4 * reliability[images < 1].mean()

    evenly_noisy = images + np.random.default_rng(0).normal(0, 0.05, images.shape)
    assert estimate_reliability(evenly_noisy.astype(np.float32)) is None


def test_weights_spare_a_dense_part_its_noise(monkeypatch):
    images = flawed.blurred(flawed.project([*BODY, ((5, 2, 0), 8, 0.3)], GEOMETRY))
    best = xct.recon("tv", Scan(images, GEOMETRY), quality="draft").volume.values
    starved = Scan(flawed.noisy(images, 3000), GEOMETRY)
    weighted = xct.recon("tv", starved, quality="draft").volume.values
    monkeypatch.setattr("xct.solvers.tv.estimate_reliability", lambda *_: None)
    unweighted = xct.recon("tv", starved, quality="draft").volume.values
    assert np.linalg.norm(weighted - best) < 0.9 * np.linalg.norm(unweighted - best)


def test_a_zinger_is_no_hot_pixel():
    scan = flawed.measure(BODY, GEOMETRY)
    scan.projections[0, 3, 3] = -1.5
    np.testing.assert_array_equal(preprocess.fill_bad_pixels(scan).projections, scan.projections)


def test_a_zinger_in_a_flat_is_left_out_of_the_mean():
    flats = np.random.default_rng(0).poisson(flawed.PHOTONS, (10, 56, 64)).astype(np.float32)
    flats[4, 20, 20] *= 2
    field = average_field(Frames.of(flats), "flats")
    assert field.image[20, 20] == pytest.approx(flawed.PHOTONS, rel=0.01)


def test_no_rings_applies_to_finished_scans_and_volumes():
    clean = flawed.measure(flawed.specimen(), GEOMETRY)
    striped = clean.replace(projections=clean.projections + 0.1 * (np.arange(64) == 9))
    for rings in (None, False):
        notes = xct.prep(striped, calibrate=True, rings=rings).notes
        assert any("rings" in note for note in notes) == (rings is None)
    assert xct.recon("fdk", "phantom:part", size=16, views=12, rings=False).volume.values.max() > 0
