import locale
import shutil
from functools import partial

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy.spatial.transform import Rotation

from xct import XctError
from xct.io import detect
from xct.io.volumes import dicom, metaimage, npy, planes, readers, tiff

VALUES = np.random.default_rng(0).integers(-1000, 2000, (11, 9, 7)).astype(np.int16)
SPACING, ORIGIN = np.array([0.7, 1.1, 2.5]), np.array([-31.0, 12.5, 140.0])
TURN = Rotation.from_euler("xyz", (20, -35, 110), degrees=True).as_matrix()
AFFINE = np.vstack([np.column_stack([TURN * SPACING, ORIGIN]), (0, 0, 0, 1)])


def affine_of(volume):
    return volume.placement @ volume.grid.affine


def assert_is_the_volume(volume, affine=AFFINE):
    np.testing.assert_array_equal(volume.values, VALUES)
    np.testing.assert_allclose(affine_of(volume), affine, atol=1e-4)


def itk_image():
    image = sitk.GetImageFromArray(VALUES.T.copy())
    image.SetSpacing(SPACING.tolist()), image.SetOrigin(ORIGIN.tolist()), image.SetDirection(TURN.ravel().tolist())
    return image


def decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def item(**values):
    data = Dataset()
    data.update(values)
    return data


def save(path, stored, syntax=uid.ExplicitVRLittleEndian, **tags):
    data = item(SOPClassUID=uid.CTImageStorage, Modality="CT", SeriesInstanceUID="1.2.3")
    data.file_meta = FileMetaDataset()
    data.set_pixel_data(stored.astype(np.uint16), "MONOCHROME2", 16)
    data.update(tags)
    if syntax.is_compressed:
        data.compress(syntax)
    data.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(exist_ok=True, parents=True)
    data.save_as(path, enforce_file_format=True)


def save_series(folder, values=VALUES, positions=None, turn=TURN, prefix="IM", **tags):
    """Names and instance numbers run against the positions, and each slice has its own intercept."""
    positions = ORIGIN + np.outer(range(7), AFFINE[:3, 2]) if positions is None else positions
    for k, position in enumerate(positions):
        own = {
            "ImagePositionPatient": decimals(position),
            "ImageOrientationPatient": decimals(turn[:, :2].T),
            "PixelSpacing": [1.1, 0.7],
            "InstanceNumber": 12 - k,
            "RescaleSlope": 0.5,
            "RescaleIntercept": -1024 - k,
        }
        save(folder / f"{prefix}{12 - k}", np.rint(2 * (values[..., k].T + 1024 + k)), **own | tags)


@pytest.mark.parametrize(
    "syntax",
    [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless],
)
def test_dicom_is_ordered_by_position_among_stray_files(tmp_path, syntax):
    save_series(tmp_path, syntax=syntax)
    save_series(
        tmp_path, positions=[ORIGIN, ORIGIN + 1], prefix="scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )
    save_series(tmp_path, positions=[ORIGIN], turn=np.eye(3), prefix="key")
    save(tmp_path / "dose report.dcm", np.ones((4, 4)))
    shutil.copy(tmp_path / "IM9", tmp_path / "IM9 (copy)")
    (tmp_path / "Thumbs.db").write_bytes(bytes(300))
    for path in (tmp_path, tmp_path / "IM9"):
        assert readers.is_volume(path)
        assert_is_the_volume(readers.read(path))
    assert not dicom.has_slices(tmp_path / "dose report.dcm")


@pytest.mark.parametrize("codec", ["JPEG", "JPEG2000"])
def test_signed_dicom_that_gdcm_compressed(tmp_path, codec, request):
    # GDCM's writer leaves the process in the C locale, in which later tests would read text as ASCII.
    request.addfinalizer(partial(locale.setlocale, locale.LC_ALL, locale.setlocale(locale.LC_ALL)))
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn(), writer.SetImageIO("GDCMImageIO"), writer.UseCompressionOn()
    writer.SetCompressor(codec)
    values = np.tile(VALUES, (4, 4, 1))
    for k in range(3):
        image = sitk.GetImageFromArray(values[..., k].T[None].copy())
        image.SetOrigin((0, 0, 2.0 * k))
        for key, text in {"0008|0060": "CT", "0020|000e": "1.2.3", "0020|0032": f"0\\0\\{2 * k}"}.items():
            image.SetMetaData(key, text)
        writer.SetFileName(str(tmp_path / f"{k}.dcm"))
        writer.Execute(image)
    assert pydicom.dcmread(tmp_path / "0.dcm").file_meta.TransferSyntaxUID.is_compressed
    np.testing.assert_array_equal(dicom.read(tmp_path).values, values[..., :3])


@pytest.mark.parametrize("name", ["jpeg_ls_lossless", "jp2klossless", "bigendian"])
def test_pydicoms_samples_match_their_plain_twin(tmp_path, name):
    shutil.copy(pydicom.data.get_testdata_file(f"MR_small_{name}.dcm", download=False), tmp_path)
    plain = pydicom.dcmread(pydicom.data.get_testdata_file("MR_small.dcm", download=False))
    np.testing.assert_array_equal(dicom.read(tmp_path).values[..., 0].T, plain.pixel_array)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_multi_frame_dicom(tmp_path, syntax):
    order = [3, 0, 6, 1, 5, 2, 4]
    common = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(TURN[:, :2].T))],
        PixelMeasuresSequence=[item(PixelSpacing=[1.1, 0.7])],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=decimals(ORIGIN + k * AFFINE[:3, 2]))],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024 - k)],
        )
        for k in order
    ]
    groups = {"SharedFunctionalGroupsSequence": [common], "PerFrameFunctionalGroupsSequence": frames}
    stored = (VALUES + 1024 + np.arange(7)).T[order]
    save(tmp_path / "all.dcm", stored, syntax, SOPClassUID=uid.EnhancedCTImageStorage, **groups)
    for path in (tmp_path, tmp_path / "all.dcm"):
        assert_is_the_volume(readers.read(path))


@pytest.mark.parametrize("tilt", [0, 18, -25])
@pytest.mark.parametrize("table", [np.arange(12.0), [0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11], [0, 1, 2, 3, 4, 6, 8, 10, 12]])
def test_tilted_and_uneven_slices_put_a_blob_in_its_place(tmp_path, tilt, table):
    turn, positions = Rotation.from_euler("x", tilt, degrees=True).as_matrix(), np.outer(table, (0, 0, 2))
    centre = np.array([13, 21, 12]) + turn[:, 1] * 2 + (0, 0, 21 * np.tan(np.radians(tilt)))

    def blob(points):
        return 1000 * np.exp(-0.5 * ((points - centre) ** 2).sum(-1) / 5**2) - 1000

    in_plane = np.moveaxis(np.indices((40, 42)), 0, -1) * (0.7, 1.1) @ turn[:, :2].T
    save_series(tmp_path, blob(in_plane[:, :, None] + positions), positions, turn)
    volume = dicom.read(tmp_path)
    points = nibabel.affines.apply_affine(affine_of(volume), np.moveaxis(np.indices(volume.grid.shape), 0, -1))
    np.testing.assert_allclose(volume.placement[:3, :3], turn, atol=1e-5)
    # Interpolating across 4 mm lowers the peak by up to (4 / 5)² / 8 = 8 %. A shift of 1 mm would cost 12 %.
    assert np.abs(volume.values - blob(points)).max() < (85 if len(table) < 12 else 15)
    assert len(volume.notes) == (tilt != 0) + (len(table) < 12)


@pytest.mark.parametrize("tags", [{"SeriesInstanceUID": "1.2.4"}, {"AcquisitionNumber": 2}])
def test_several_series_are_listed_and_chosen_by_a_file(tmp_path, tags):
    save_series(tmp_path)
    save_series(tmp_path, VALUES // 2, prefix="late", SeriesDescription="venous", **tags)
    with pytest.raises(XctError, match=r"2 DICOM series.*late.*7 slices, 'venous'"):
        dicom.read(tmp_path)
    assert_is_the_volume(dicom.read(tmp_path / "IM8"))
    np.testing.assert_array_equal(dicom.read(tmp_path / "late8").values, VALUES // 2)


def test_dicom_in_subfolders(tmp_path):
    save_series(tmp_path / "study" / "series")
    assert not dicom.has_slices(tmp_path)
    assert_is_the_volume(readers.read(tmp_path))
    (tmp_path / "DICOMDIR").touch()
    assert dicom.has_slices(tmp_path)


def test_bad_dicom_names_its_fault(tmp_path):
    save_series(tmp_path / "gap", positions=np.outer([0, 1, 2, 3, 40, 41], TURN[:, 2]))
    save_series(tmp_path / "phases"), save_series(tmp_path / "phases", prefix="again")
    for name, length in (("pixels", -20), ("header", 420)):
        save_series(tmp_path / name)
        (tmp_path / name / "IM9").write_bytes((tmp_path / name / "IM9").read_bytes()[:length])
    for name, message in {"gap": "gap of 37 mm", "phases": "one position", "pixels": "IM9", "header": "IM9"}.items():
        with pytest.raises(XctError, match=message):
            dicom.read(tmp_path / name)


def test_real_files_match_itk(shared):
    folder, head = shared / "data/formats/dicom_ct_series", shared / "data/formats/head.mha"
    for path, names in ((folder, sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))), (head, str(head))):
        volume, image = readers.read(path), sitk.ReadImage(names)
        np.testing.assert_array_equal(volume.values.T, sitk.GetArrayViewFromImage(image))
        np.testing.assert_allclose(
            affine_of(volume) @ (5, 7, 11, 1), (*image.TransformIndexToPhysicalPoint((5, 7, 11)), 1)
        )
    assert not dicom.has_slices(shared / "data/collections/radiographs")


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "a.nrrd", "a.nhdr", "a.nii", "a.nii.gz"])
def test_what_itk_wrote_is_read_in_slabs_and_refused_if_cut_short(tmp_path, monkeypatch, name, compress):
    monkeypatch.setattr(planes, "SLAB_VOXELS", 300)
    sitk.WriteImage(itk_image(), tmp_path / name, compress)
    assert_is_the_volume(readers.read(tmp_path / name))
    data = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    data.write_bytes(data.read_bytes()[:-200])
    with pytest.raises(XctError, match="cannot be read"):
        readers.read(tmp_path / name)


def test_metaimage_with_colours_is_refused(tmp_path):
    sitk.WriteImage(sitk.Compose([itk_image()] * 3), tmp_path / "a.mha")
    with pytest.raises(XctError, match="3 values a voxel"):
        metaimage.read(tmp_path / "a.mha")


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
def test_nrrd_with_one_frame(tmp_path, encoding):
    path, none = str(tmp_path / "a.nrrd"), np.full(3, np.nan)
    header = {"space": "LPS", "space origin": ORIGIN, "encoding": encoding}
    nrrd.write(path, VALUES[None].astype(">f4"), header | {"space directions": np.vstack([none, AFFINE[:3, :3].T])})
    assert_is_the_volume(readers.read(tmp_path / "a.nrrd"))
    nrrd.write(path, VALUES[..., None], header | {"space directions": np.vstack([AFFINE[:3, :3].T, none])})
    assert_is_the_volume(readers.read(tmp_path / "a.nrrd"))
    nrrd.write(path, VALUES[None], {"spacings": [np.nan, *SPACING], "units": ["s", "cm", "cm", "cm"]})
    assert_is_the_volume(readers.read(tmp_path / "a.nrrd"), np.diag([*10 * SPACING, 1]))
    nrrd.write(path, np.stack([VALUES] * 2), header | {"space directions": np.vstack([none, AFFINE[:3, :3].T])})
    with pytest.raises(XctError, match="one 3D volume"):
        readers.read(tmp_path / "a.nrrd")


def test_one_frame_in_other_formats(tmp_path, monkeypatch):
    monkeypatch.setattr(planes, "SLAB_VOXELS", 300), monkeypatch.setattr(npy, "SLAB_VOXELS", 300)
    for values in (VALUES[None], VALUES[None, None], VALUES[..., None], np.asfortranarray(VALUES)):
        np.save(tmp_path / "a.npy", values)
        assert_is_the_volume(npy.read(tmp_path / "a.npy"), np.eye(4))
    for name in ("a.nii", "a.mha", "a.nrrd"):
        sitk.WriteImage(sitk.JoinSeries([itk_image()]), tmp_path / name)
        assert_is_the_volume(readers.read(tmp_path / name))


def test_tiff_stacks(tmp_path):
    path, scaled = tmp_path / "a.TIF", np.diag([*SPACING, 1])
    sizes = {f"PhysicalSize{axis}": 1000 * step for axis, step in zip("XYZ", SPACING, strict=True)}
    imagej = {"imagej": True, "resolution": (1 / 700, 1 / 1100)}
    tags = {"axes": "ZYX", "unit": "\\u00B5m", "spacing": 2500}
    for values, options, affine in (
        (VALUES.T.astype("f4"), imagej | {"metadata": tags, "byteorder": ">"}, scaled),
        (VALUES.T.astype("f4"), imagej | {"metadata": tags, "truncate": True}, scaled),
        ((VALUES.T + 32768.0).astype("u2"), imagej | {"metadata": tags | {"cf": 0, "c0": -32768, "c1": 1}}, scaled),
        (VALUES.T, {"ome": True, "metadata": {"axes": "ZYX", **sizes}, "compression": "lzw"}, scaled),
        (VALUES.T, {"compression": "zlib", "resolution": (72, 72)}, np.eye(4)),
    ):
        tifffile.imwrite(path, values, **options)
        assert_is_the_volume(readers.read(path), affine)
        assert readers.is_volume(path) == (affine is scaled)
    with tifffile.TiffWriter(path) as file:
        for image in VALUES.T:
            file.write(image)
    assert_is_the_volume(readers.read(path), np.eye(4))
    tifffile.imwrite(path, VALUES.T.astype("f4"), **imagej, metadata={"axes": "ZYX", "unit": "um"})
    assert not tiff.has_slice_spacing(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(XctError, match="cannot be read"):
        readers.read(path)
    tifffile.imwrite(path, np.zeros((8, 9, 3), np.uint8))
    with pytest.raises(XctError, match="one grey 3D stack"):
        readers.read(path)


@pytest.mark.parametrize("is_folder", [False, True])
@pytest.mark.parametrize(
    ("options", "spacing", "note"),
    [
        ({"resolution": (25, 20), "resolutionunit": "centimeter"}, (0.4, 0.5, 0.4), "No slice spacing"),
        ({"resolution": (63.5, 63.5), "resolutionunit": "inch"}, 0.4, "No slice spacing"),
        ({"ome": True, "metadata": {"PhysicalSizeX": 20, "PhysicalSizeY": 20}}, 0.02, "No slice spacing"),
        ({"imagej": True, "resolution": (50, 50), "metadata": {"unit": "mm"}}, 0.02, "No slice spacing"),
        (
            {"imagej": True, "resolution": (254, 254), "metadata": {"unit": "inch", "spacing": 0.01}},
            (0.1, 0.1, 0.254),
            "",
        ),
        ({"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}}, 1, "No voxel size"),
        ({"resolution": (96, 96), "resolutionunit": "inch"}, 1, "No voxel size"),
        ({"resolution": (28.35, 28.35), "resolutionunit": "centimeter"}, 1, "No voxel size"),
        ({"resolution": (25, 25), "resolutionunit": "none"}, 1, "No voxel size"),
        ({}, 1, "No voxel size"),
    ],
)
def test_a_tiff_s_stated_scale_is_used_and_the_rest_is_noted(tmp_path, is_folder, options, spacing, note):
    images = VALUES.T.astype("f4")
    for number, image in enumerate(images if is_folder else [images]):
        tifffile.imwrite(tmp_path / f"s{number}.tif", image, **options)
    with detect.open_volume(tmp_path if is_folder else tmp_path / "s0.tif") as opened:
        np.testing.assert_allclose(opened.grid.spacing, spacing, rtol=1e-6)
        notes = " ".join(opened.notes)
    assert note in notes
    assert ("is stated" in notes) == bool(note)


def test_a_tiff_that_itk_wrote_keeps_its_pixel_size(tmp_path):
    sitk.WriteImage(itk_image(), tmp_path / "a.tif")
    np.testing.assert_allclose(readers.read(tmp_path / "a.tif").grid.spacing, (0.7, 1.1, 0.7), rtol=1e-5)


@pytest.mark.parametrize(
    ("is_signed", "intercept", "padding", "air"),
    [
        (False, -1024, [("US", 65535)], -1000),
        (False, -1024, [("US", 65535), ("US", 65000)], -1000),
        (True, 0, [("SS", 32767)], -1000),
        (False, -1024, [("SS", -1)], -1000),
        (False, 0, [("US", 65535)], 0),
    ],
)
def test_dicom_padding_is_air(tmp_path, is_signed, intercept, padding, air):
    stored = np.full((4, 5), 1100)
    stored[0] = np.mean([value for _, value in padding])
    for height in range(2):
        place = {"ImagePositionPatient": [0, 0, height], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        path = tmp_path / f"{height}.dcm"
        save(path, stored, PixelSpacing=[1, 1], RescaleIntercept=intercept, PixelRepresentation=int(is_signed), **place)
        data = pydicom.dcmread(path)
        for keyword, (kind, value) in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), padding, strict=False):
            data.add_new(keyword, kind, value)
        data.save_as(path)
    values = dicom.read(tmp_path).values
    np.testing.assert_array_equal(values[:, 0], air)
    np.testing.assert_array_equal(values[:, 1:], 1100 + intercept)


@pytest.mark.parametrize("name", ["a.mha", "a.tif", "a.dcm"])
@pytest.mark.parametrize("content", [b"", b"not what it says"])
def test_broken_volumes_get_one_line(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(XctError, match="cannot be read") as error:
        readers.read(tmp_path / name)
    assert "\n" not in str(error.value)
