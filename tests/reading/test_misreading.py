"""Scans that could be read in more than one way get the right volume, or a message that names the cause."""

import importlib.util
import re

import h5py
import numpy as np
import pytest
import tifffile

import xct
from xct import Geometry, XctError
from xct.io.angle_files import read_angles
from xct.io.scans import astra, ordering
from xct.units import angles

CONE = {"source_to_axis": 110, "source_to_detector": 170}
DETECTOR = {"shape": (4, 8), "pixel": 1.0}
GOLDEN = np.arange(30) * 137.5078


def degrees_of(scan):
    return np.degrees(scan.geometry.angles)


def assert_angles(scan, expected):
    np.testing.assert_allclose((degrees_of(scan) - expected + 180) % 360 - 180, 0, atol=2e-3)


def write_views(bench, degrees, name="p{}.tif"):
    bench.write(name, bench.counts(bench.balls.scan(bench.cone(np.mod(degrees, 360))).projections))
    return bench.flags | {"arc": None}


@pytest.mark.parametrize(
    "degrees", [np.arange(36) * 10, np.linspace(0, 360, 47), np.arange(-6, 7), np.random.default_rng(0).random(9) * 180]
)
def test_constructors_take_no_degrees_for_radians(degrees):
    for make, more in ((Geometry.parallel, {}), (Geometry.cone, CONE), (Geometry.helix, CONE | {"pitch": 3})):
        with pytest.raises(XctError, match="like degrees"):
            make(degrees, **DETECTOR, **more)
        stated, converted = (
            make(degrees, degrees=True, **DETECTOR, **more),
            make(np.radians(degrees), **DETECTOR, **more),
        )
        np.testing.assert_allclose(astra.to_vectors(stated), astra.to_vectors(converted))
        assert make(degrees, degrees=False, **DETECTOR, **more).angles[1] == pytest.approx(degrees[1] % (2 * np.pi))


def test_radians_over_many_turns_are_not_taken_for_degrees():
    rng = np.random.default_rng(0)
    for count in rng.integers(8, 3000, 50):
        turns = np.linspace(0, 2 * np.pi * rng.integers(2, 30), count, endpoint=bool(count % 2))
        for radians in (turns, turns.astype("f4"), np.arange(count) * np.pi * (np.sqrt(5) - 1) / 2):
            assert not angles.look_like_degrees(radians.astype(float))
        assert angles.look_like_degrees(
            np.linspace(0, rng.choice([60, 180, 200, 360]), count, endpoint=bool(count % 2))
        )


@pytest.mark.parametrize("arc", [3.14159, 6.28, 1.57])
def test_no_verb_simulates_an_arc_in_radians(arc):
    for verb in (xct.simulate, xct.recon, xct.prep):
        with pytest.raises(XctError, match="looks like radians"):
            verb(source="phantom", size=8, arc=arc)


@pytest.mark.parametrize(
    ("name", "heading", "unit"),
    [
        ("angles.txt", "angle (deg)", "degrees"),
        ("angles.txt", "# Tilt [°]", "degrees"),
        ("angles.txt", "theta_rad", "radians"),
        ("angles_deg.txt", "# radiographs", "degrees"),
    ],
)
def test_a_stated_unit_wins(bench, name, heading, unit):
    flags, listed = write_views(bench, np.arange(7) * 50), np.arange(-3.0, 4)
    np.savetxt(bench.folder / name, listed, header=heading, comments="")
    assert_angles(bench.read(**flags, angles=name), listed if unit == "degrees" else np.degrees(listed))
    assert_angles(bench.read(**flags, angles=name, angle_unit="radians"), np.degrees(listed))


@pytest.mark.parametrize("unit", [np.asarray, np.radians])
@pytest.mark.parametrize(
    "degrees",
    [np.linspace(-3, 3, 13), np.linspace(-5, 5, 21), np.arange(25) * 137.3, np.random.default_rng(0).random(20) * 300],
)
@pytest.mark.parametrize("kind", ["tiff", "npz"])
def test_the_views_decide_a_unit_that_is_not_stated(bench, degrees, unit, kind):
    if kind == "npz":
        images = bench.balls.scan(bench.cone(degrees % 360)).projections
        np.savez(bench.folder / "a.npz", projections=images, angles=unit(degrees), du=1.2, **CONE)
        scan = bench.read("a.npz")
    else:
        np.savetxt(bench.folder / "angles.txt", unit(degrees))
        scan = bench.read(**write_views(bench, degrees))
    assert_angles(scan, degrees)


def test_xct_asks_where_the_views_do_not_tell(bench):
    ball = np.sqrt(np.maximum(144 - np.square(np.indices((30, 30)) - 14.5).sum(0), 0)) / 10
    np.savez(bench.folder / "a.npz", projections=[ball] * 12, angles=np.linspace(0, 5.5, 12), parallel=True)
    with pytest.raises(XctError, match="--angle-unit"):
        bench.read("a.npz")
    assert "--angle-unit" in xct.info(bench.folder / "a.npz")["missing"][0]
    scan = bench.read("a.npz", angle_unit="degrees")
    assert_angles(scan, np.linspace(0, 5.5, 12))
    assert scan.grid.spacing == (1, 1, 1)  # a parallel beam needs no pixel size


@pytest.mark.parametrize(
    ("name", "degrees"),
    [
        ("p_{angle:.4f}_{number:04}.tif", GOLDEN % 360),
        ("p_{number:04}_{angle:.1f}.tif", GOLDEN % 360),
        ("p_{angle:.2f}.tif", GOLDEN % 360),
        ("tilt_{angle:.1f}.tif", np.array([0, 10, -10, 20, -20, 30, -30, 40, -40.0])),
        ("p_{angle:.0f}_{number}.tif", np.arange(24.0).reshape(-1, 3).T.ravel() * 15),
    ],
)
def test_views_named_by_angle_get_their_own(bench, name, degrees):
    for number, angle in enumerate(degrees):
        write_views(bench, [angle], name.format(angle=angle, number=number))
    np.savetxt(bench.folder / "angles.txt", degrees, header="deg")
    bench.check(bench.read(**bench.flags | {"arc": None}), bench.cone(degrees))


def test_names_with_two_orders_are_not_guessed_at(bench):
    for number, exposure in enumerate(np.random.default_rng(0).permutation(24) ** 2):
        write_views(bench, [15 * number], f"p_{exposure}ms_{number}.tif")
    with pytest.raises(XctError, match=r"different orders.*--order-by 2"):
        bench.read(**bench.flags)
    bench.check(bench.read(**bench.flags, order_by=2))


@pytest.fixture
def cases(shared):
    if not (path := shared / "cases/cases.py").exists():
        pytest.skip("needs the maker of flawed scans, which is not among the public data")
    spec = importlib.util.spec_from_file_location("cases", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize("name", ["jitter", "drift", "roll", "metal", "zingers", "short-turn"])
def test_other_flaws_are_not_taken_for_an_axis_across_the_images(cases, name, tmp_path):
    cases.make(name, tmp_path, seed=2)
    assert not re.search("incomplete|no darks", " ".join(xct.prep(tmp_path / "faulty").notes))


@pytest.mark.parametrize("views", [None, 6])
def test_an_axis_across_the_images_is_named(bench, views):
    bench.write("p{}.tif", bench.counts().swapaxes(1, 2))
    with pytest.raises(XctError, match="--transpose"):
        xct.prep(bench.folder, **bench.flags, views=views)
    np.testing.assert_allclose(
        xct.prep(bench.folder, **bench.flags, transpose=True).projections, bench.images, atol=1e-3
    )


def test_missing_darks_are_named(bench):
    bench.write("p{}.tif", bench.counts())
    bench.write("flat.tif", [bench.counts(np.zeros((30, 60)))])
    assert "no darks" in " ".join(bench.read(**bench.flags).notes)
    bench.write("dark.tif", [np.zeros((30, 60), "u2")])
    assert "no darks" not in " ".join(bench.read(**bench.flags).notes)


@pytest.mark.parametrize(("arc", "offset", "is_short"), [(360, 24, False), (220, 24, True), (220, 0, False)])
def test_an_offset_detector_needs_a_full_turn(bench, arc, offset, is_short):
    scan = bench.balls.scan(bench.cone(np.arange(24) * arc / 24, offset=(offset, 0)))
    assert ("needs a full turn" in " ".join(xct.prep(scan).notes)) == is_short


@pytest.mark.parametrize(
    "theirs",
    [
        ["b/p{}.tif", "b/flat.tif"],
        ["b/flat.tif"],
        ["b.tif", "b_flat.tif"],
        ["b.tif", "b_flats/0.tif"],
        ["../flatworm/p{}.tif"],
    ],
)
@pytest.mark.parametrize("ours", [None, "a_flat.tif", "flats/0.tif"])
def test_a_stack_takes_no_flat_of_another_scan(bench, ours, theirs):
    (home := bench.folder / "data").mkdir()
    tifffile.imwrite(home / "a.tif", bench.counts())
    if ours:
        bench.write(f"data/{ours}", [bench.counts(np.zeros((30, 60)))])
    uneven = bench.counts(np.broadcast_to(-0.2 * np.hanning(60), (30, 60)))
    for name in theirs:
        bench.write(f"data/{name}", [uneven] * 6 if "{}" in name else [bench.counts() if name == "b.tif" else uneven])
    scan = bench.read("data/a.tif", **bench.flags)
    bench.check(scan)
    assert ("with the flats" in " ".join(scan.notes)) == bool(ours)


def test_thinning_never_changes_the_geometry_that_is_found(bench):
    true = bench.cone(np.arange(90) * -4, offset=(4.1, 0))
    noisy = np.random.default_rng(0).poisson(bench.counts(bench.balls.scan(true).projections, air=500))
    tifffile.imwrite(bench.folder / "a.tif", noisy.astype("u2"))
    scans = [xct.prep(bench.folder, **bench.flags, views=views) for views in (None, 60, 50, 7)]
    assert (
        len({tuple(note for note in scan.notes if re.search("(sense|centre) of rotation", note)) for scan in scans})
        == 1
    )
    for scan in scans:
        np.testing.assert_allclose(
            astra.to_vectors(scan.geometry[0]), astra.to_vectors(scans[0].geometry[0]), atol=1e-9
        )
    assert scans[0].geometry.axis_column == pytest.approx(true.axis_column, abs=0.25)


def test_the_fuse_has_one_handedness(shared, tmp_path):
    from PIL import Image

    for path in (shared / "data/measured/fuse").iterdir():
        tifffile.imwrite(tmp_path / f"{path.stem}.tif", np.array(Image.open(path).convert("L")))
    flags = {"source_to_axis": 70, "source_to_detector": 112, "pixel_size": 0.044, "arc": 360, "size": 128}
    flags |= {"crop_columns": "180:320", "crop_rows": "210:460"}
    first, second = (xct.prep(tmp_path, views=views, **flags) for views in (50, 60))
    assert (first.geometry.angles[1] < np.pi) == (second.geometry.angles[1] < np.pi)
    assert first.geometry.axis_column == pytest.approx(second.geometry.axis_column, abs=1e-9)
    assert first.geometry.axis_column == pytest.approx(248.8 - 180, abs=0.3)


def test_a_repeated_last_view_is_found_among_zingers(bench):
    counts = bench.counts(bench.balls.scan(bench.cone(np.linspace(0, 360, 48))).projections)
    counts[np.random.default_rng(0).random(counts.shape) < 0.005] = 65535
    tifffile.imwrite(bench.folder / "a.tif", counts)
    assert_angles(bench.read(**bench.flags), np.linspace(0, 360, 48)[:-1])


def test_the_neutron_rods_close_their_turn(shared):
    scan = xct.prep(shared / "data/measured/rods_neutron", beam="parallel", arc=360)
    assert_angles(scan, np.arange(375) * 0.96)


@pytest.mark.parametrize("transpose", [False, True])
def test_one_image_with_many_angles_is_a_sinogram(bench, transpose):
    geometry = bench.cone(bench.degrees, (1, 60))
    sinogram = bench.counts(bench.balls.scan(geometry).projections)[:, 0]
    tifffile.imwrite(bench.folder / "a.tif", sinogram.T if transpose else sinogram)
    bench.check(bench.read("a.tif", **bench.flags, transpose=transpose), geometry)
    np.savetxt(bench.folder / "angles.txt", bench.degrees)
    bench.check(bench.read(**bench.flags | {"arc": None}, transpose=transpose), geometry)


@pytest.mark.parametrize("level", [0.03, 0.4])
@pytest.mark.parametrize("path", ["tomosynthesis", "laminography", "weaker beam"])
def test_a_plate_is_matter_and_a_weaker_beam_is_not(bench, path, level):
    degrees = np.linspace(-40, 40, 21) if path == "tomosynthesis" else bench.degrees
    shape = {"shape": (30, 60), "pixel": 1.0, "degrees": True}
    geometry = Geometry.laminography(degrees, tilt=0.6 * (path == "laminography"), **shape)
    cosines = np.abs(geometry.source[:, {"tomosynthesis": 0, "laminography": 2}.get(path, 0), None, None])
    balls = bench.balls.scan(geometry).projections
    plate = 0 if path == "weaker beam" else level / cosines
    bench.write("p{}.tif", bench.counts(balls + (level if path == "weaker beam" else plate)))
    bench.write("flat.tif", [bench.counts(np.zeros((30, 60)))])
    np.savetxt(bench.folder / "vectors.txt", astra.to_vectors(geometry))
    np.testing.assert_allclose(bench.read().projections, balls + plate, atol=1e-3)


class NXtomo:
    """A parallel scan of the balls, in ESRF's layout."""

    def __init__(self, bench, offset=0.0):
        self.path = bench.folder / "a.nx"
        self.geometry = Geometry.parallel(bench.degrees, degrees=True, shape=(20, 80), pixel=0.9, offset=(offset, 0))
        self.views, self.degrees = bench.counts(bench.balls.scan(self.geometry).projections), bench.degrees

    def write(self, items=(), frames=None, key=0, name="a.nx", system="McStas"):
        frames = self.views if frames is None else frames
        with h5py.File(self.path.with_name(name), "w") as file:
            entry = file.create_group("entry")
            entry["definition"], entry.attrs["NeXus_Coordinate_System"] = "NXtomo", system
            items = {
                "instrument/detector/data": (frames, {}),
                "instrument/detector/image_key": ([key] * len(frames), {}),
                "instrument/detector/x_pixel_size": (0.9, {"units": "mm"}),
                "sample/rotation_angle": (self.degrees[: len(frames)], {"units": "degree"}),
                **dict(items),
            }
            for path, (value, attributes) in items.items():
                entry.create_dataset(path, data=value).attrs.update(attributes)


@pytest.mark.parametrize("states_it", [False, True])
def test_nxtomo_keeps_the_magnification_of_a_narrow_fan(bench, states_it):
    items = {
        "instrument/detector/x_pixel_size": (1.08 * (1 + states_it), {"units": "mm"}),
        "instrument/detector/distance": (34, {"units": "m"}),
        "instrument/source/distance": (-170, {"units": "m"}),
    }
    (scan := NXtomo(bench)).write(items | ({"sample/x_pixel_size": (900, {"units": "µm"})} if states_it else {}))
    bench.check(bench.read("a.nx"), scan.geometry)


def test_nxtomo_passes_over_diamond_s_unset_values(bench):
    names = ("instrument/detector/x_pixel_size", "instrument/detector/distance")
    items = dict.fromkeys(names, (np.nan, {"units": "undefined"}))
    (scan := NXtomo(bench)).write(items | {"sample/x_translation": (np.full(24, np.nan), {"units": "undefined"})})
    bench.check(bench.read("a.nx", pixel_size=0.9), scan.geometry)


@pytest.mark.parametrize(("stored", "column"), [(3, 42.5), (-3, 36.5), (42.5, 42.5), (24, 24), (24, 63.5)])
def test_nxtomo_s_axis_is_a_column_or_a_distance_from_the_middle(bench, stored, column):
    scan = NXtomo(bench, offset=0.9 * (39.5 - column))
    scan.write({"instrument/detector/x_rotation_axis_pixel_position": (stored, {})})
    assert xct.prep(scan.path, air_counts=50000).geometry.axis_column == pytest.approx(column, abs=0.25)
    if column != 63.5:  # without the search, the reading nearer the middle stands
        bench.check(bench.read("a.nx", air_counts=50000), scan.geometry)


@pytest.mark.parametrize(
    ("system", "flag", "axis"),
    [("McStas", 1, 2), ("McStas", 0, 1), ("ESRF", 2, 2), ("ESRF", 1, 1), ("", "x", 2), ("", "y", 1)],
)
def test_nxtomo_s_detector_flips_are_undone(bench, system, flag, axis):
    if system:
        turn = {"transformation_type": "rotation", "units": "deg"}
        items = {f"transformations/r{k}": (180 * (k == flag), turn | {"vector": np.eye(3)[k]}) for k in range(3)}
    else:
        items = {f"{name}_flipped": (name == flag, {}) for name in "xy"}
    scan = NXtomo(bench)
    scan.write({f"instrument/detector/{k}": v for k, v in items.items()}, np.flip(scan.views, axis), system=system)
    read = bench.read("a.nx")
    bench.check(read, scan.geometry)
    assert "Flipped the images" in read.notes[0]


@pytest.mark.parametrize("settings", [{"flats": "flats.nx", "darks": "darks.nx"}, {}])
@pytest.mark.parametrize("source", ["a.nx", ""])
def test_flats_and_darks_may_lie_in_nexus_files_of_their_own(bench, source, settings):
    scan, gain = NXtomo(bench), np.random.default_rng(0).uniform(0.8, 1.1, (20, 80))
    scan.write(frames=np.rint(900 + gain * scan.views).astype("u2"))
    scan.write(frames=np.rint([900 + gain * 50000] * 2).astype("u2"), key=1, name="flats.nx")
    scan.write(frames=np.full((2, 20, 80), 900, "u2"), key=2, name="darks.nx")
    bench.check(bench.read(source, **settings), scan.geometry)
    with pytest.raises(XctError, match="holds no flats"):
        bench.read(source, flats="darks.nx")


def names_in_order(folder, names, degrees=None):
    return [path.name for path in ordering.sort_views(sorted(folder / name for name in names), degrees, None)]


@pytest.mark.parametrize(
    "degrees",
    [np.arange(180)[::-1], -np.arange(360), np.arange(-180, 180), np.arange(90, 450), np.r_[0:180:2, 1:180:2]],
)
def test_a_running_number_is_no_angle(tmp_path, degrees):
    names = [f"p_{number:04}.tif" for number in range(len(degrees))]
    assert names_in_order(tmp_path, names, degrees) == names


@pytest.mark.parametrize("form", ["p_{:03}deg.tif", "p_{:05.1f}.tif"])
def test_an_angle_in_steps_of_one_degree_is_no_running_number(tmp_path, form):
    degrees = np.arange(180)[::-1]
    names = [form.format(angle) for angle in degrees]
    assert names_in_order(tmp_path, names, degrees) == names


def test_unsigned_angles_in_names_are_not_taken_for_wrapped_ones(tmp_path):
    names = [f"p_{angle:05.1f}deg.tif" for angle in range(0, 360, 6)]
    assert names_in_order(tmp_path, names[:30], -np.arange(0, 180, 6)) == names[:30]
    with pytest.raises(XctError, match=r"without their sign.*--order-by 1"):
        names_in_order(tmp_path, names, -np.arange(0, 360, 6))


def test_the_seconds_of_a_time_stamp_are_no_running_number(tmp_path):
    names = [f"2024-03-01_10-{seconds // 60:02}-{seconds % 60:02}.tif" for seconds in range(40, 460, 7)]
    assert names_in_order(tmp_path, names) == names


@pytest.mark.parametrize(
    ("source", "views", "flats", "others"),
    [
        ("", "proj/p{}.tif", "flats/img_{}.tif", {"preview/img_{}.tif": 5}),
        ("", "proj_{}.tif", "flat_80kV_{}.tif", {"test_80kV_{}.tif": 3}),
        ("", "proj_{}.tif", "calib/flat_{}.tif", {"calib/align_{}.tif": 2}),
        ("projections", "projections/p{}.tif", "flats_80kV/img_{}.tif", {}),
        ("projections", "projections/p{}.tif", "flatfield_correction/{}.tif", {}),
        ("p0.tif", "p{}.tif", "calibration/flat_{}.tif", {}),
    ],
)
def test_a_scan_keeps_its_own_flats(bench, source, views, flats, others):
    bench.write(views, bench.counts())
    bench.write(flats, [bench.counts(np.zeros((30, 60)))] * 2)
    for name, count in others.items():
        bench.write(name, bench.counts()[:count])
    assert "with the flats" in " ".join(bench.read(source, **bench.flags).notes)


def test_flats_that_are_passed_over_are_named(bench):
    tifffile.imwrite(bench.folder / "a.tif", bench.counts())
    bench.write("monday/flat.tif", [bench.counts(np.zeros((30, 60)))])
    assert re.search(r"monday/flat.tif.*--flats", " ".join(bench.read("a.tif", **bench.flags).notes))


@pytest.mark.parametrize("name", ["bone", "bone_wet"])
def test_a_name_that_is_part_of_another_keeps_its_flats_apart(bench, name):
    for each in ("bone", "bone_wet"):
        tifffile.imwrite(bench.folder / f"{each}.tif", bench.counts())
        tifffile.imwrite(bench.folder / f"{each}_flat.tif", bench.counts(np.zeros((30, 60))))
    assert f"Took as flats: {name}_flat.tif." in bench.read(f"{name}.tif", **bench.flags).notes


def test_two_samples_stacks_are_not_merged(bench):
    flags = bench.flags | {"arc": None, "angle_step": 15}
    for number, half in enumerate(np.split(bench.counts(), 2)):
        tifffile.imwrite(bench.folder / f"sample{number}.tif", half)
    bench.check(joined := bench.read(**flags))
    assert "Joined 2 stacks" in " ".join(joined.notes)
    for number in range(2):
        tifffile.imwrite(bench.folder / f"sample{number}.tif", bench.counts())
    with pytest.raises(XctError, match="each hold a whole turn"):
        bench.read(**flags)


@pytest.mark.parametrize(
    ("heading", "separator"),
    [
        ("index time angle", " "),
        ("# index time (s) angle (deg)", "  "),
        ("frame,time_s,rotation_deg", ","),
        ("# frame,time,theta", ","),
    ],
)
def test_the_column_headed_as_angles_is_read(tmp_path, heading, separator):
    table = np.arange(9)[:, None] * [1, 5.5, 40]
    np.savetxt(tmp_path / "a.txt", table, "%g", separator, header=heading, comments="")
    np.testing.assert_array_equal(read_angles(tmp_path / "a.txt"), table[:, 2])


@pytest.mark.parametrize("comment", ["360 degree scan, 24 views", "tilt 0 deg", "a 360° turn"])
def test_a_quantity_in_a_comment_states_no_unit(bench, comment):
    np.savetxt(bench.folder / "angles.txt", np.radians(bench.degrees), header=comment)
    assert_angles(bench.read(**write_views(bench, bench.degrees)), bench.degrees)


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("Projection angles,", "{index},{angle}"),
        ("Angles,", "{index},{angle}"),
        ("Sample,bone\nRotation range,180", "{index},{angle}"),
        ("# CT projection angles", "{index} {angle} {time}"),
        ("Frame,Rot (deg),Tilt (deg)", "{index},{angle},0.0"),
        ("Frame,Position (deg),Rotation speed (deg/s)", "{index},{angle},{time}"),
        ("Sample,bone\nRotation step,3\nFrame,Position", "{index},{angle}"),
        ("Start angle\t0\nEnd angle\t177\n", "{angle}"),
        ("Frame,Time (s),Angle set,Angle actual", "{index},{time},{angle},{angle}"),
        ("Frame,Time (s),Rot (deg)", "{index},{time},{angle}"),
        ("Frame;Time (s);Rot (deg)", "{index};{index},25;{angle}"),
    ],
)
def test_titles_and_other_motors_do_not_pass_for_the_angles(tmp_path, heading, row):
    lines = [row.format(index=index, angle=1.5 * index, time=2.5 * index) for index in range(30)]
    (tmp_path / "a.csv").write_text("\n".join([heading, *lines]))
    np.testing.assert_array_equal(read_angles(tmp_path / "a.csv"), 1.5 * np.arange(30))


@pytest.mark.parametrize("heading", ["frame,time,x", "frame,rot,tilt", "frame,time"])
def test_a_log_with_no_clear_column_of_angles_is_refused(tmp_path, heading):
    np.savetxt(
        tmp_path / "a.csv", np.arange(9)[:, None] * [1, 5.5, 40][: heading.count(",") + 1], "%g", ",", header=heading
    )
    with pytest.raises(XctError, match="which column"):
        read_angles(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "is_listed"),
    [
        ("p_{signed:.1f}deg_{number:03}.tif", False),
        ("p_{signed:.1f}deg.tif", False),
        ("p_{wrapped:05.1f}deg_{number:03}.tif", False),
        ("p_{number:03}_{wrapped:05.1f}deg.tif", True),
        ("p_{number:03}_{unsigned:05.1f}deg.tif", True),
    ],
)
def test_falling_angles_in_names_keep_their_order(bench, name, is_listed):
    degrees = -bench.degrees
    for number, angle in enumerate(degrees):
        write_views(bench, [angle], name.format(number=number, signed=angle + 0, wrapped=angle % 360, unsigned=-angle))
    if is_listed:
        np.savetxt(bench.folder / "angles.txt", degrees, header="deg")
    bench.check(bench.read(**bench.flags | {"arc": None if is_listed else -360}), bench.cone(degrees))


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("bone_80kV.tif", ["flats_80kV/0.tif"], ["flats_120kV/0.tif"]),
        ("bone.tif", ["flats/0.tif"], ["calibration/flat_0.tif"]),
        ("bone.tif", ["flats_before/0.tif", "flats_after/0.tif"], []),
        ("bone.tif", ["flats_and_darks/flat_0.tif"], ["flat_minus_dark.tif", "flatcorr_0.tif"]),
        ("bone_proj.tif", ["bone_flat.tif"], ["bone.tif"]),
    ],
)
def test_only_the_scans_own_set_of_flats_is_taken(bench, source, right, wrong):
    tifffile.imwrite(bench.folder / source, bench.counts())
    for name in right:
        bench.write(name, [bench.counts(np.zeros((30, 60)))])
    for name in wrong:
        bench.write(name, [bench.counts()[:10] if name == "bone.tif" else bench.counts()[0]])
    bench.check(bench.read(source, **bench.flags))
    facts = xct.info(bench.folder / source, **bench.flags)
    assert (facts["flats"].split()[0], facts["darks"]) == (str(len(right)), None)


def test_sets_of_flats_that_the_scan_does_not_tell_apart_are_refused(bench):
    tifffile.imwrite(bench.folder / "bone.tif", bench.counts())
    for name in ("flats_80kV/0.tif", "flats_120kV/0.tif"):
        bench.write(name, [bench.counts(np.zeros((30, 60)))])
    with pytest.raises(XctError, match="--flats"):
        bench.read("bone.tif", **bench.flags)


def test_an_export_beside_a_scan_is_a_volume(bench):
    bench.write("p{}.tif", bench.counts())
    (bench.folder / "geometry.toml").write_text("\n".join(f"{key} = {value}" for key, value in bench.flags.items()))
    exported = xct.export(xct.recon("fdk", bench.folder), bench.folder / "volume.tif")
    assert xct.info(exported.path)["kind"] == "volume"


@pytest.mark.parametrize("arc", [60, 180, 200, 360])
def test_no_even_scan_in_degrees_passes_for_radians(arc):
    for count in range(8, 1500):
        for degrees in (np.linspace(0, arc, count), np.linspace(0, arc, count, endpoint=False)):
            assert angles.evident_unit(degrees) != "radians"
            assert angles.evident_unit(np.radians(degrees)) == "radians"
            assert angles.look_like_degrees(degrees)
        assert not angles.look_like_degrees(np.arange(count) * np.pi * (3 - np.sqrt(5)))
    for step in np.arange(1, 200) * 0.05:
        degrees = np.arange(0, arc, step)
        assert angles.evident_unit(degrees) != "radians"
        assert angles.look_like_degrees(degrees)


def test_a_time_stamp_that_passes_midnight_does_not_reorder_the_views(tmp_path):
    minutes = (np.arange(60) - 20) % 1440
    names = [f"scan_{minute // 60:02}{minute % 60:02}00_{number:04}.tif" for number, minute in enumerate(minutes)]
    with pytest.raises(XctError, match="--order-by 2"):
        names_in_order(tmp_path, names)


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("file,angle", "p{n}.tif,{a}"),
        ("Angle (deg);Image", r"{a};D:\scans\P{n}.TIF"),
        ("name\ttheta", "p{n}\t{a}"),
        ("frame,angle", "{n},{a}"),
        ("index rot_deg", "{n} {a}"),
        ("time,angle", "2024-03-01 10:{n:02}:07,{a}"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_a_log_s_rows_go_to_their_own_views(bench, heading, row, step):
    flags = write_views(bench, bench.degrees)
    rows = [row.format(n=n, a=a) for n, a in enumerate(bench.degrees)]
    (bench.folder / "angles.csv").write_text("\n".join([heading, *rows[::step]]))
    bench.check(bench.read(**flags))


def test_a_log_may_name_flats_too_but_must_name_every_view(bench):
    flags = write_views(bench, bench.degrees)
    rows = ["file,angle", "flat.tif,", *(f"p{n}.tif,{a}" for n, a in enumerate(bench.degrees))]
    (bench.folder / "angles.csv").write_text("\n".join(rows))
    bench.check(bench.read(**flags))
    (bench.folder / "angles.csv").write_text("\n".join(rows[:-1]))
    with pytest.raises(XctError, match=r"not p23\.tif"):
        bench.read(**flags)


class Detector:
    """Noisy counts with an uneven gain and a dark level."""

    def __init__(self, seed=0, unevenness=0.01):
        self.rng = np.random.default_rng(seed)
        self.gain = 20000 * self.rng.normal(1, unevenness, (30, 60)) * (0.7 + 0.3 * np.hanning(60))

    def expose(self, light, frames=1):
        light = np.broadcast_to(light, np.broadcast_shapes(np.shape(light), (frames, 30, 60)))
        return np.rint(self.rng.poisson(self.gain * light) + self.rng.normal(900, 3, light.shape)).astype("u2")


def rms_error(scan, bench):
    return np.sqrt(np.mean(np.square(scan.projections - bench.images)))


@pytest.mark.parametrize("frames", [2, 5, 10])
@pytest.mark.parametrize("fault", ["none", "drift", "beam on", "beam off", "object"])
def test_odd_frames_are_left_out_of_flats_and_darks(bench, fault, frames):
    detector = Detector()
    flats = detector.expose(1, frames)
    darks = detector.expose(0, frames)
    if fault == "beam on":
        darks[0] = flats[0]
    elif fault != "none":
        flats[-1] = detector.expose({"drift": 0.93, "beam off": 0, "object": np.exp(-0.2 * bench.images[0])}[fault])
    bench.write("p{}.tif", detector.expose(np.exp(-bench.images)))
    bench.write("flat{}.tif", flats)
    bench.write("dark{}.tif", darks)
    scan = bench.read(**bench.flags)
    assert rms_error(scan, bench) < 0.015
    assert ("Left out 1 of" in " ".join(scan.notes)) == (fault not in ("none", "drift"))


@pytest.mark.parametrize("frames", [1, 10])
@pytest.mark.parametrize("level", [15000, 60000])
def test_corrected_views_are_not_corrected_again(bench, frames, level):
    detector = Detector()
    flats = detector.expose(1, frames)
    transmission = (detector.expose(np.exp(-bench.images)) - 900.0) / (flats.mean(0) - 900)
    bench.write("p{}.tif", np.rint(level * transmission).astype("u2"))
    bench.write("flat{}.tif", flats)
    bench.write("dark{}.tif", detector.expose(0, frames))
    scan = bench.read(**bench.flags)
    assert rms_error(scan, bench) < 0.015
    assert "corrected already" in " ".join(scan.notes)


@pytest.mark.parametrize("unevenness", [0, 0.003, 0.03])
@pytest.mark.parametrize("exposure", [0.1, 1, 2])
@pytest.mark.parametrize("frames", [1, 4])
def test_raw_views_keep_their_flats_however_noisy(bench, unevenness, exposure, frames):
    detector = Detector(frames, unevenness)
    bench.write("p{}.tif", detector.expose(np.exp(-bench.images)))
    bench.write("flat{}.tif", detector.expose(exposure, frames))
    bench.write("dark{}.tif", detector.expose(0, frames))
    assert "with the flats and darks" in " ".join(bench.read(**bench.flags).notes)


@pytest.mark.parametrize("source", ["", "scan.ome.tif"])
@pytest.mark.parametrize("splits", [[22], [10, 20]])
def test_a_split_ome_stack_is_read_whole(bench, source, splits):
    for number, part in enumerate(np.split(bench.counts() + 500, splits)):
        name = f"scan_{number}.ome.tif" if number else "scan.ome.tif"
        tifffile.imwrite(bench.folder / name, part, photometric="minisblack")
    bench.write("dark_{}.tif", [np.full((30, 60), 500, "u2")], first=1)
    bench.write("flat_{}.tif", [np.full((30, 60), 50500, "u2")], first=1)
    bench.check(bench.read(source, **bench.flags))


@pytest.mark.parametrize("rest", ["scan_1.tif", "scan@0001.tif", "scan_X2.tif"])
def test_xct_asks_whether_a_numbered_stack_is_the_rest_of_another(bench, rest):
    tifffile.imwrite(bench.folder / "scan.tif", bench.counts()[:22])
    tifffile.imwrite(bench.folder / rest, bench.counts()[22:])
    with pytest.raises(XctError, match="may be the rest") as error:
        bench.read(**bench.flags)
    bench.check(bench.read(**bench.flags, projections=re.search("--projections '(.*)'", str(error.value))[1]))
