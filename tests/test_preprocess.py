"""Each correction works when it is called alone, and a setting turns it off."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

import xct
from xct import Geometry, Grid, Scan, XctError, preprocess
from xct.settings.corrections import CorrectionSettings

AIR = 40_000
FLAGS = {"source_to_axis": 110, "source_to_detector": 170, "pixel_size": 1.2, "angle_step": 15}


def cone(views=24, **more):
    angles = np.radians(15 * np.arange(views))
    return Geometry.cone(angles, source_to_axis=110, source_to_detector=170, shape=(30, 64), pixel=1.2, **more)


@pytest.fixture
def clean(balls):
    return balls.scan(cone())


def noisy(images):
    return images + np.random.default_rng(0).normal(0, 1e-3, images.shape)


def stuck(images):
    images[:, 14, 30] = 5
    return images


FLAWS = {
    "fill_bad_pixels": stuck,
    "subtract_air_level": lambda images: images + 0.03,
    "correct_beam_drift": lambda images: images + 0.05 * np.sin(np.arange(len(images)))[:, None, None],
    "suppress_rings": lambda images: images + 0.1 * (np.arange(64) == 5),
}


@pytest.mark.parametrize("views", [24, 10])
@pytest.mark.parametrize("name", FLAWS)
def test_a_step_removes_its_flaw_from_used_and_unused_views(clean, name, views):
    flawed = clean.replace(projections=FLAWS[name](noisy(clean.projections))).subsample_views(views)
    before = flawed.projections.copy()
    corrected = getattr(preprocess, name)(flawed)

    expected = clean.subsample_views(views)
    for part in ("self", "unused")[: 1 + (views < 24)]:
        truth, bad, good = (scan if part == "self" else scan.unused for scan in (expected, flawed, corrected))
        errors = [np.linalg.norm(scan.projections - truth.projections) for scan in (bad, good)]
        assert errors[1] < 0.4 * errors[0]
    assert len(corrected.notes) == len(flawed.notes) + 1
    np.testing.assert_array_equal(flawed.projections, before)


@pytest.mark.parametrize("stacks", [False, True])
def test_flat_field_correction_gives_line_integrals(clean, stacks):
    rng = np.random.default_rng(0)
    dark, gain = rng.uniform(90, 110, (30, 64)), rng.uniform(0.9, 1.1, (30, 64)) * AIR
    fields = (np.stack([field - 1, field + 1]) if stacks else field for field in (dark + gain, dark))
    images = preprocess.correct_flat_field(dark + gain * np.exp(-clean.projections), *fields)
    np.testing.assert_allclose(images, clean.projections, atol=1e-5)
    np.testing.assert_allclose(preprocess.correct_flat_field(AIR * np.exp(-images), AIR), images, atol=1e-5)
    with pytest.raises(XctError, match="flats have shape"):
        preprocess.correct_flat_field(images, gain.T)


def test_steps_work_whatever_else_is_wrong(clean):
    drift = 0.05 * np.sin(np.arange(24))[:, None, None]
    evened = preprocess.correct_beam_drift(clean.replace(projections=noisy(clean.projections) + 0.1 + drift))
    assert np.ptp(evened.projections[..., 0].mean(1)) < 0.005

    images = clean.projections.copy()
    images[:, 14, 30] += 6
    images[:, 20, 3] -= 1
    filled = preprocess.fill_bad_pixels(clean.replace(projections=noisy(images)))
    np.testing.assert_allclose(filled.projections, clean.projections, atol=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda scan: preprocess.fill_bad_pixels(scan, np.zeros(64, bool)), "mask has shape"),
        (lambda scan: preprocess.fill_bad_pixels(scan, np.ones((30, 64), bool)), "good pixels"),
        (lambda scan: preprocess.subtract_air_level(scan, np.nan), "finite"),
        (lambda scan: preprocess.suppress_rings(scan.projections), "takes a Scan"),
        (lambda scan: preprocess.bin_detector(scan, (2, 2)), "whole number"),
        (lambda scan: preprocess.select_region(scan, np.s_[1:4, 1:4]), "three ranges"),
    ],
)
def test_bad_arguments_are_refused(clean, call, message):
    with pytest.raises(XctError, match=message):
        call(clean)


def test_views_are_dropped_with_what_belongs_to_them(balls):
    scan = balls.scan(cone(25))
    scan = Scan(scan.projections + 6 * (np.arange(25) == 7)[:, None, None], cone(25), per_view={"time": range(25)})
    kept = preprocess.drop_blank_views(preprocess.drop_repeated_view(scan))
    assert list(kept.per_view["time"]) == [view for view in range(24) if view != 7]
    assert "first is view 7" in kept.notes[-1]


@pytest.mark.parametrize("seed", range(5))
def test_what_belongs_to_a_view_follows_it_through_every_step(clean, seed):
    rng = np.random.default_rng(seed)
    scan = Scan(clean.projections, clean.geometry, per_view={"angle": clean.geometry.angles})
    steps = [
        lambda scan: scan.subsample_views(len(scan.geometry) - 5),
        lambda scan: scan.keep_views(rng.permutation(len(scan.geometry))[:-1]),
        lambda scan: preprocess.bin_detector(scan, 2),
        lambda scan: preprocess.select_region(scan, "25%:75%,:,:"),
        lambda scan: preprocess.set_centre_of_rotation(scan, scan.geometry.axis_column + 0.5),
        preprocess.suppress_rings,
        preprocess.correct_truncation,
    ]
    for index in rng.permutation(len(steps)):
        scan = steps[index](scan)
    for part in (scan, scan.unused):
        np.testing.assert_allclose(part.per_view["angle"], part.geometry.angles, atol=1e-5)
    with pytest.raises(XctError, match="one entry for each view"):
        Scan(clean.projections, clean.geometry, per_view={"time": [0, 1]})


def test_truncation_alone_leaves_what_the_grid_holds(balls, clean):
    whole = xct.recon("tv", clean.replace(reference=None), quality="draft").volume
    box = [range(count // 2) for count in whole.grid.shape[:2]] + [range(whole.grid.shape[2])]
    grid = whole.grid.window(box)
    corrected = preprocess.correct_truncation(Scan(clean.projections, clean.geometry, grid))
    inside = xct.project(whole.values[: box[0].stop, : box[1].stop], grid, corrected.geometry).numpy()
    outside = xct.project(whole.values, whole.grid, corrected.geometry).numpy() - inside
    assert corrected.grid == grid
    assert np.linalg.norm(corrected.projections - inside) < 0.15 * np.linalg.norm(outside)


def test_the_pixels_are_validated_once_for_a_run(clean, monkeypatch):
    checked = []
    monkeypatch.setattr(Scan, "_check_finite", lambda scan: checked.append(scan))
    xct.recon("tv", clean, views=12, quality="draft")
    assert not checked


NOTES = {
    "correct_flat_field": "with the flats",
    "fill_bad_pixels": "dead pixels",
    "remove_outliers": "Removed zingers",
    "drop_repeated_view": "repeats the first",
    "drop_blank_views": "beam was off",
    "subtract_air_level": "Subtracted an air level",
    "correct_beam_drift": "Evened out",
}


@pytest.fixture
def flawed_files(balls, tmp_path):
    images = noisy(balls.scan(cone(25)).projections) + 0.03 + 0.02 * np.sin(np.arange(25))[:, None, None]
    images[7] += 7
    counts = np.rint(AIR * np.exp(-images)).astype(np.uint16)
    counts[:, 14, 30] = 0
    counts[3, 12, 25] = 65_000
    for number, image in enumerate(counts):
        tifffile.imwrite(tmp_path / f"view_{number:02}.tif", image)
    tifffile.imwrite(tmp_path / "flat.tif", np.full((30, 64), AIR, np.uint16))
    return tmp_path


def test_every_correction_has_a_step_and_a_test():
    assert set(CorrectionSettings.model_fields) == {*NOTES, "correct_truncation"} <= set(preprocess.__all__)


@pytest.mark.parametrize("name", NOTES)
def test_a_setting_turns_its_step_off(flawed_files, name):
    default, off = (xct.prep(flawed_files, **FLAGS, find_axis=False, **{name: on}) for on in (True, False))
    assert all(words in " ".join(default.notes) for words in NOTES.values())
    assert NOTES[name] not in " ".join(off.notes)
    assert not np.array_equal(off.projections, default.projections)
    assert 7 not in default.per_view["number"]


@pytest.mark.parametrize("method", ["fdk", "sart"])
def test_truncation_can_be_left_uncorrected(method):
    geometry = Geometry.parallel(np.linspace(0, np.pi, 30, endpoint=False), shape=(1, 64), pixel=1)
    disc = 2 * 0.02 * np.sqrt(np.maximum(28**2 - (np.arange(64) - 31.5) ** 2, 0))
    scan = Scan(np.tile(disc[16:48], (30, 1, 1)), replace(geometry, cols=32), Grid((32, 32, 1)))
    on, off = (xct.recon(method, scan, correct_truncation=flag) for flag in (True, False))
    assert on.volume.values[10:22, 10:22].mean() == pytest.approx(0.02, rel=0.05)
    assert off.volume.values.mean() > 1.3 * 0.02
    assert on.record["notes"]
    assert not off.record["notes"]
