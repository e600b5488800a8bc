"""What a scan's files state is used. Where two statements conflict, xct asks."""

import h5py
import numpy as np
import pytest

import xct
from xct import XctError
from xct.io import detect
from xct.settings.reading import ReadSettings
from xct.units import angles

GEOMETRY = "source_to_axis = 110\nsource_to_detector = 170\npixel_size = 1.2\n"
EVEN = np.arange(24) * 15.0
JITTERED = EVEN + 3 * np.sin(np.arange(24))


def notes_of(scan):
    return " ".join(scan.notes)


def write_logged_scan(bench, degrees, stated, logged=None, header=""):
    bench.write("p{}.tif", bench.counts(bench.balls.scan(bench.cone(degrees)).projections))
    (bench.folder / "geometry.toml").write_text(GEOMETRY + stated)
    np.savetxt(bench.folder / "angles.txt", degrees if logged is None else logged, header=header)


@pytest.mark.parametrize("stated", ["arc = 360", "angle_step = 15"])
@pytest.mark.parametrize("logged", [JITTERED, np.radians(JITTERED), (JITTERED + 90) % 360])
def test_a_log_that_agrees_with_the_geometry_file_is_used(bench, stated, logged):
    write_logged_scan(bench, JITTERED, stated, logged)
    bench.check(bench.read(), bench.cone(JITTERED))
    assert bench.folder / "angles.txt" in detect.find_companion_files(bench.folder / "p0.tif", ReadSettings())


def test_a_log_tells_where_an_arc_ends(bench):
    degrees = np.linspace(0, 200, 24)
    write_logged_scan(bench, degrees, "arc = 200")
    bench.check(bench.read(), bench.cone(degrees))


@pytest.mark.parametrize("logged", [-EVEN, 0.97 * EVEN, EVEN + 15 * (EVEN > 180), EVEN[:-1]])
def test_a_log_that_disagrees_is_asked_about_and_an_option_decides(bench, logged):
    write_logged_scan(bench, EVEN, "angle_step = 15", logged)
    with pytest.raises(XctError, match=r"angle_step = 15 .*angles\.txt.*--angles.*--arc"):
        bench.read()
    scan = bench.read(angle_step=15)
    bench.check(scan)
    assert "Passed over angles.txt" in notes_of(scan)


def test_an_option_wins_over_a_log_that_agrees(bench):
    write_logged_scan(bench, EVEN, "", JITTERED)
    scan = bench.read(arc=360)
    bench.check(scan)
    assert "angles.txt" not in notes_of(scan)


@pytest.mark.parametrize("stated", ["arc = 360", "arc = -360"])
def test_a_recipe_repeats_a_run_with_a_log(bench, tmp_path_factory, stated):
    write_logged_scan(bench, JITTERED, stated)
    settings = {"angles": bench.folder / "angles.txt"} if "-" in stated else {}
    output = tmp_path_factory.mktemp("runs") / "run"
    first = xct.recon("fdk", bench.folder, output=output, size=16, **settings)
    again = xct.recon("fdk", bench.folder, recipe=output / "recipe.toml")
    np.testing.assert_array_equal(again.volume.values, first.volume.values)


@pytest.mark.parametrize("header", ["angle (rev)", "Angle [turns]", "in revolutions", "angle_turns", "unit: rev"])
def test_a_log_in_turns_is_converted(bench, header):
    write_logged_scan(bench, EVEN, "", EVEN / 360, header)
    bench.check(bench.read())


@pytest.mark.parametrize("label", ["one full turn", "turntable", "firmware rev 2", "angle_rev", "deg (turns)"])
def test_not_every_mention_of_a_turn_is_a_unit(label):
    assert not angles.states_turns(label)


def write_nxtomo(bench, **changes):
    items = {
        "instrument/detector/x_pixel_size": (1.2, "mm"),
        "instrument/source/distance": changes.get("source", (-110, "mm")),
        "instrument/detector/distance": changes.get("detector", (60, "mm")),
        "sample/rotation_angle": changes.get("angles", (EVEN, "degree")),
    } | changes.get("more", {})
    with h5py.File(bench.folder / "a.nx", "w") as file:
        entry = file.create_group("entry")
        entry["definition"] = "NXtomo"
        entry["instrument/detector/data"] = bench.counts()
        for name, item in items.items():
            if item:
                entry.create_dataset(name, data=item[0]).attrs["units"] = item[1]


@pytest.mark.parametrize(
    ("source", "detector"), [((-110, ""), (60, "")), ((-0.11, ""), (0.06, "")), ((-110, "mm"), (60, "undefined"))]
)
def test_nxtomo_distances_with_no_unit_are_asked_about(bench, source, detector):
    write_nxtomo(bench, source=source, detector=detector)
    with pytest.raises(XctError, match=r"a unit for the distances.*--source-to-axis.*--beam parallel"):
        bench.read("a.nx")
    bench.check(bench.read("a.nx", source_to_axis=110, source_to_detector=170))
    assert bench.read("a.nx", beam="parallel").geometry.is_parallel


def test_nxtomo_distances_too_long_for_a_cone_need_no_unit(bench):
    write_nxtomo(bench, source=(-145000, ""), detector=(60, ""))
    assert bench.read("a.nx").geometry.is_parallel


@pytest.mark.parametrize("absent", ["source", "detector"])
def test_nxtomo_with_one_distance_says_that_it_is_parallel(bench, absent):
    write_nxtomo(bench, more={"sample/x_pixel_size": (0.8, "mm")}, **{absent: None})
    scan = bench.read("a.nx")
    assert scan.geometry.is_parallel
    assert "Took the beam as parallel" in notes_of(scan)
    bench.check(bench.read("a.nx", source_to_axis=110, source_to_detector=170))
    assert "as parallel" not in notes_of(bench.read("a.nx", beam="parallel"))


def test_nxtomo_with_no_pixel_size_is_still_a_cone(bench):
    write_nxtomo(bench, more={"instrument/detector/x_pixel_size": (1.2, "")})
    with pytest.raises(XctError, match="--pixel-size"):
        bench.read("a.nx")
    bench.check(bench.read("a.nx", pixel_size=1.2))


def test_nxtomo_angles_in_turns_are_converted(bench):
    write_nxtomo(bench, angles=(EVEN / 360, "rev"))
    bench.check(bench.read("a.nx"))


DARK = np.full((30, 60), 800, np.float32)
FLAT = DARK + 20000


def write_fields(bench, flats=(FLAT,), darks=(DARK,), images=None):
    bench.write("p{}.tif", DARK + 20000 * np.exp(-(bench.images if images is None else images)))
    bench.write("flat{}.tif", flats)
    bench.write("dark{}.tif", darks)


@pytest.mark.parametrize("exposure", [0.25, 0.8, 1.3, 4])
def test_flats_on_another_scale_are_named(bench, exposure):
    write_fields(bench, flats=[DARK + 20000 * exposure])
    scan = bench.read(**bench.flags)
    bench.check(scan)
    expected = f"Air reads {1 / exposure:.3g} times as much in the views as in the flats"
    assert (expected in notes_of(scan)) == ("If the darks differ too" in notes_of(scan)) == (exposure in (0.25, 4))


def test_a_plate_is_not_taken_for_flats_on_another_scale(bench):
    degrees = np.linspace(0, 80, 21)
    plate = 0.6 / np.cos(np.radians(degrees - 40))[:, None, None]
    write_fields(bench, images=bench.balls.scan(bench.cone(degrees)).projections + plate)
    assert "Air reads" not in notes_of(bench.read(**bench.flags | {"arc": None, "angle_step": 4}))


def test_darks_that_the_views_fall_below_are_refused(bench):
    write_fields(bench, [5 * FLAT], [5 * DARK], images=8 * bench.images)
    with pytest.raises(XctError, match=r"less than its darks.*--darks"):
        bench.read(**bench.flags)


def test_an_opaque_object_does_not_discredit_the_darks(bench):
    write_fields(bench, darks=[1.05 * DARK], images=50 * bench.images)
    bench.read(**bench.flags)


@pytest.mark.parametrize(("level", "count"), [(0, 2), (0, 7), (3, 2), (3, 7), (20800, 3)])
def test_real_darks_outrank_empty_and_lit_ones(bench, level, count):
    write_fields(bench, [0 * FLAT] * count + [FLAT], [np.full_like(DARK, level)] * count + [DARK] * 2)
    scan = bench.read(**bench.flags)
    bench.check(scan)
    assert ("the beam was on" in notes_of(scan)) == (level > 800)


@pytest.mark.parametrize("light", [300, 1500, 6000])
def test_a_late_shutter_does_not_discredit_low_darks(bench, light):
    bench.write("p{}.tif", bench.counts() + 100)
    bench.write("dark{}.tif", [0 * DARK + 100 + light] + [0 * DARK + 100] * 3)
    bench.check(bench.read(**bench.flags))


@pytest.mark.parametrize("lit", [0, 1])
def test_a_detector_may_read_zero_in_the_dark(bench, lit):
    bench.write("p{}.tif", bench.counts())
    bench.write("dark{}.tif", [0 * DARK] * 3 + [0 * DARK + 50000] * lit)
    bench.check(bench.read(**bench.flags))


@pytest.mark.parametrize("name", ["STD_{}", "{}_badpixels", "{}_mask", "{}Variance", "{}_hot_pixels"])
def test_maps_named_after_the_fields_are_no_fields(bench, name):
    write_fields(bench)
    for role in ("dark", "flat"):
        bench.write(name.format(role) + ".tif", [DARK / 4])
    scan = bench.read(**bench.flags)
    bench.check(scan)
    assert "Passed over 2 other TIFFs" in notes_of(scan)


def test_dxchange_darks_may_start_with_an_unfilled_frame(bench):
    with h5py.File(bench.folder / "a.h5", "w") as file:
        file["exchange/data"] = DARK + 20000 * np.exp(-bench.images)
        file["exchange/data_white"] = [0 * FLAT, FLAT]
        file["exchange/data_dark"] = [0 * DARK, DARK]
    bench.check(bench.read("a.h5", **bench.flags))


def write_npz(bench, **more):
    arrays = {"projections": bench.images, "angles": EVEN, "sod": 110, "sdd": 170, "du": 1.2} | more
    np.savez(bench.folder / "a.npz", **{name: array for name, array in arrays.items() if array is not None})


@pytest.mark.parametrize(
    "more",
    [
        {"sid": 170},
        {"sid": 170, "sdd": None},
        {"sid": 110, "pixel_size": np.float32(1.2)},
        {"angles_rad": np.radians(EVEN)},
        {"sinogram": np.zeros((24, 60))},
    ],
)
def test_npz_names_that_can_be_reconciled(bench, more):
    write_npz(bench, **more)
    bench.check(bench.read("a.npz"))


@pytest.mark.parametrize(
    "more",
    [
        {"sid": 150},
        {"sid": 60},
        {"SOD": 100},
        {"dsd": 180},
        {"pixel_size": 0.8},
        {"theta": -EVEN},
        {"sinogram": np.zeros((24, 30, 60))},
        {"flats": FLAT[None], "flat": 2 * FLAT},
    ],
)
def test_npz_names_that_conflict_are_refused(bench, more):
    write_npz(bench, **more)
    with pytest.raises(XctError, match="differ, and xct reads both names as one quantity"):
        bench.read("a.npz")


def test_an_option_settles_npz_names_that_conflict(bench):
    write_npz(bench, pixel_size=0.8)
    bench.check(bench.read("a.npz", pixel_size=1.2))
