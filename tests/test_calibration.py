"""A scanner's flaws are measured from the scan and removed, and what belongs to the object stays."""

import flawed
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import xct
from xct import Geometry, Scan, XctError, preprocess
from xct.simulation.flaws import NAMES

STATED = flawed.cone()


def ideal(seed=0, geometry=STATED):
    return flawed.blurred(flawed.project(flawed.specimen(seed), geometry))


def smooth(geometry=STATED):
    """Without the aliased edges that no resampling could follow."""
    return gaussian_filter(ideal(0, geometry), (0, 1, 1))


def found_shifts(record):
    return np.stack([record["shifts"]["columns"], record["shifts"]["rows"]], 1)


@pytest.mark.parametrize("seed", range(3))
def test_an_ideal_scan_is_left_as_it_is(seed):
    scan = flawed.measure(flawed.specimen(seed), STATED)
    assert preprocess.calibrate(scan) is scan


@pytest.mark.parametrize("views", [30, 90])
def test_each_view_s_shift_is_found(views):
    stated = flawed.cone(views)
    shifts = flawed.jitter(stated, views)
    scan = flawed.measure(flawed.specimen(), stated, flawed.shifted(stated, shifts))
    before = scan.projections.copy()
    corrected = preprocess.calibrate(scan)

    assert np.sqrt(np.square(found_shifts(corrected.calibration) - shifts).mean()) < 0.05
    truth = ideal(0, stated)
    assert flawed.error(corrected.projections, truth) < 0.25 * flawed.error(before, truth)
    assert corrected.geometry.is_upright
    np.testing.assert_array_equal(scan.projections, before)
    assert "shifts" not in preprocess.calibrate(scan, align_views=False).calibration


@pytest.mark.parametrize("degrees", [-2, 1])
def test_a_detector_roll_is_found(degrees):
    scan = flawed.measure(flawed.specimen(1), STATED, flawed.rolled(STATED, degrees))
    assert preprocess.calibrate(scan).calibration == {"roll_degrees": pytest.approx(degrees, abs=0.1)}


def test_an_error_in_the_arc_is_found():
    actual = Geometry.cone(0.97 * np.unwrap(STATED.angles), **flawed.SCANNER)
    corrected = preprocess.calibrate(flawed.measure(flawed.specimen(2), STATED, actual))
    assert corrected.calibration["arc_error_per_cent"] == pytest.approx(-3, abs=0.3)
    np.testing.assert_allclose(np.unwrap(corrected.geometry.angles), np.unwrap(actual.angles), atol=0.02)


def test_a_tilted_axis_is_found_and_stays_on_the_fast_kernels():
    actual = Geometry.laminography(STATED.angles, tilt=np.radians(3), **flawed.SCANNER)
    corrected = preprocess.calibrate(flawed.measure(flawed.specimen(), STATED, actual))
    assert corrected.calibration["tilt_degrees"] == pytest.approx(3, abs=0.3)
    assert corrected.geometry.is_upright
    assert flawed.error(corrected.projections, ideal(0, corrected.geometry)) < 0.02


@pytest.mark.parametrize("seed", range(2))
def test_beam_hardening_is_undone_and_the_mean_level_kept(seed):
    truth = ideal(seed)
    scan = Scan(flawed.noisy(flawed.hardened(truth)), STATED)
    corrected = preprocess.calibrate(scan, dark_level=0)
    noise = flawed.error(flawed.noisy(truth), truth)
    assert flawed.error(scan.projections, truth) > 4 * noise
    assert flawed.error(corrected.projections, truth) < 2 * noise
    assert corrected.projections.mean() == pytest.approx(scan.projections.mean(), rel=0.05)


def test_a_missing_dark_level_is_undone():
    truth = ideal()
    scan = Scan(flawed.noisy(-np.log(0.95 * np.exp(-truth) + 0.05)), STATED)
    noise = flawed.error(flawed.noisy(truth), truth)
    assert flawed.error(scan.projections, truth) > 1.8 * noise
    assert flawed.error(preprocess.calibrate(scan).projections, truth) < 1.15 * noise


def test_scatter_is_found_in_a_round_object():
    truth = flawed.blurred(flawed.project([((2, 1, 0), 14, 0.08)], STATED))
    glow = gaussian_filter(truth * np.exp(-truth), (0, 12, 12), mode="constant")
    scan = Scan(flawed.noisy(-np.log(np.exp(-truth) + 0.25 * glow)), STATED)
    corrected = preprocess.calibrate(scan, dark_level=0)
    assert corrected.calibration["scatter"] == pytest.approx(0.25, rel=0.25)
    assert flawed.error(corrected.projections, truth) < 0.4 * flawed.error(scan.projections, truth)


HARD_TO_REPRESENT = {
    "thin shell": [((0, 0, 0), 18, 0.2), ((0, 0, 0), 16.5, -0.2)],
    "small bead": [((8, 3, 0), 4, 0.2)],
    "dense pins": [((0, 0, 0), 17, 0.02), ((5, 2, 0), 2, 0.6), ((-8, -2, 1), 2, 0.6)],
    "in foam": [((0, 0, 0), 20, 0.0002), ((3, 2, 0), 7, 0.15), ((-6, -2, 5), 4, 0.15)],
    "wider than the detector": [((2, 0, 0), 45, 0.02), ((5, 2, 0), 8, 0.03)],
}


@pytest.mark.parametrize("name", HARD_TO_REPRESENT)
def test_the_coarse_model_s_own_error_is_not_taken_for_a_flaw(name):
    assert not preprocess.calibrate(flawed.measure(HARD_TO_REPRESENT[name], STATED)).calibration


@pytest.mark.parametrize("centre", [(0, 0, 0), (4, -3, 1)])
def test_a_true_gradient_of_density_is_not_taken_for_cupping(centre):
    denser_outwards = [(centre, 16, 0.05), *((centre, radius, -0.001) for radius in range(4, 16))]
    scan = flawed.measure(denser_outwards, STATED)
    assert "curve" not in preprocess.calibrate(scan).calibration


def test_a_steady_scan_of_small_beads_is_not_aligned():
    beads = [((x, y, z), 0.9, 0.5) for x in (-13, 0, 13) for y in (-13, 0, 13) for z in (-6, 0, 6)]
    assert not preprocess.calibrate(flawed.measure(beads, STATED)).calibration


def test_a_plate_over_a_limited_angle_is_left_as_it_is():
    plate = [((0, y, z), 2, 0.03) for y in range(-18, 19, 2) for z in range(-8, 9, 2)]
    limited = Geometry.cone(np.radians(np.linspace(-45, 45, 30)), **flawed.SCANNER)
    scan = flawed.measure(plate, limited)
    assert xct.prep(scan, calibrate=True).notes == ()


def test_views_in_other_units_are_only_aligned():
    scan = flawed.measure(flawed.specimen(), STATED, flawed.shifted(STATED, flawed.jitter(STATED)))
    scan = scan.replace(projections=100 * scan.projections)
    assert set(preprocess.calibrate(scan).calibration) == {"shifts"}
    with pytest.raises(XctError, match="Rescale"):
        preprocess.calibrate(scan, scatter=0.1)


def test_given_values_replace_the_measured_ones():
    truth = smooth(flawed.rolled(STATED, 2))
    scan = Scan(np.sqrt(25 + 10 * truth) - 5, STATED)  # p + 0.1 p² undoes it
    corrected = preprocess.calibrate(scan, roll=2, hardening=0.1, calibrate=False)
    assert np.linalg.norm(corrected.projections - smooth()) < 0.25 * np.linalg.norm(truth - smooth())
    assert corrected.calibration["quadratic"] == 0.1
    assert "roll_degrees" not in preprocess.calibrate(scan, roll=0).calibration
    with pytest.raises(XctError, match="roll"):
        preprocess.calibrate(scan, roll=90)


def test_a_stated_lean_is_resampled_away():
    leaning = flawed.rolled(STATED, 2)
    straightened = preprocess.straighten_detector(Scan(smooth(leaning), leaning))
    assert straightened.geometry.is_upright
    assert flawed.error(straightened.projections, smooth()) < 0.25 * flawed.error(smooth(leaning), smooth())


def test_a_flawed_scan_needs_no_flags_and_is_prepared_once(tmp_path):
    shifts = flawed.jitter(STATED)
    actual = flawed.rolled(flawed.shifted(STATED, shifts), 1.5)
    images = flawed.noisy(flawed.hardened(ideal(0, actual)))
    images[np.random.default_rng(0).random(images.shape) < 3e-4] = -0.6
    folder = flawed.write_tiffs(tmp_path / "scan", images)

    run = xct.recon("tv", folder, quality="draft", output=tmp_path / "out", **flawed.FLAGS)
    plain = xct.recon("tv", folder, quality="draft", calibrate=False, remove_outliers=False, **flawed.FLAGS)
    best = xct.recon("tv", Scan(flawed.noisy(ideal()), STATED), quality="draft").volume.values
    assert flawed.error(run.volume.values, best) < 0.35 * flawed.error(plain.volume.values, best)
    assert "calibration" not in plain.record

    stored = xct.Run.load(tmp_path / "out").record["calibration"]
    assert stored["roll_degrees"] == pytest.approx(1.5, abs=0.15)
    assert "Shift of each view" in run.report
    assert "Beam hardening and scatter" in run.report

    xct.prep(folder, output=tmp_path / "prepared.npz", **flawed.FLAGS)
    again = xct.recon("tv", tmp_path / "prepared.npz", quality="draft")
    np.testing.assert_allclose(again.volume.values, run.volume.values, atol=1e-3)


def test_simulated_flaws_are_found_when_asked(cli, tmp_path):
    cli("simulate", "phantom:part", "--size", 32, "--views", 30, "--flaws", "all", "-o", "scan")
    as_stored = xct.prep(tmp_path / "scan")
    corrected = xct.prep(tmp_path / "scan", calibrate=True)
    assert not as_stored.calibration
    assert corrected.calibration["roll_degrees"] == pytest.approx(1, abs=0.2)
    assert corrected.calibration["arc_error_per_cent"] == pytest.approx(-2, abs=0.3)
    assert {"shifts", "curve"} < set(corrected.calibration)


@pytest.mark.parametrize("name", NAMES)
def test_each_simulated_flaw_changes_the_views_and_not_the_stated_geometry(name):
    clean, scan = (xct.simulate("phantom:part", size=24, views=12, photons=0, flaws=names) for names in ((), [name]))
    assert np.abs(scan.projections - clean.projections).max() > 1e-3
    np.testing.assert_array_equal(scan.geometry.projection_matrices(), clean.geometry.projection_matrices())
    with pytest.raises(XctError, match="Choose from jitter"):
        xct.simulate(flaws=f"{name},wobble")
