"""What the HDF5 formats share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xct.errors import XctError, reading
from xct.io.frames import Frames
from xct.units import angles
from xct.units.lengths import millimetres

SUFFIXES = (".h5", ".hdf5", ".hdf", ".nx", ".nxs")
_SLAB_BYTES = 2**26  # read at once from a dataset


def has_suffix(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def is_hdf5(path: Path) -> bool:
    """Whether a file's content is HDF5, whatever its suffix."""
    import h5py

    return bool(h5py.is_hdf5(path))


@contextmanager
def open_file(path: Path) -> Iterator[Any]:
    import h5py
    import hdf5plugin  # noqa: F401  (registers the compression filters that beamlines use)

    with reading(path, "an HDF5 file"), h5py.File(path, "r", locking=False) as file:
        yield file


def as_text(value: Any) -> str:
    """The first item of an attribute or a dataset as text, and "" for None."""
    if value is None:
        return ""
    first = np.asarray(value).ravel()[0]
    return first.decode(errors="replace") if isinstance(first, bytes) else str(first)


def find_member(group: Any, *names: str) -> Any:
    """The first of these that a group has, or None. A link to a file that is not there is an error."""
    for name in names:
        member = group.get(name)
        if member is not None:
            return member
        link = group.get(name, getlink=True)
        if hasattr(link, "filename"):
            raise _missing_file_error(group, link.filename)
    return None


def _missing_file_error(item: Any, name: str) -> XctError:
    return XctError(f"{item.file.filename} keeps its data in {name}, which is missing. Copy that file along with it.")


def unit_of(dataset: Any) -> str:
    """The unit that a dataset states, or "". Diamond writes "undefined" for none."""
    unit = as_text(dataset.attrs.get("units", dataset.attrs.get("unit")))
    return "" if unit.lower() == "undefined" else unit


def angle_unit_of(dataset: Any) -> str | None:
    """The unit, "degrees" or "radians", if a dataset states one."""
    return angles.stated_unit(unit_of(dataset))


def read_angles(dataset: Any, unit: str | None) -> tuple[np.ndarray, str | None]:
    """A dataset's angles, and "degrees" or "radians" if `unit` or the dataset states it. Turns become degrees."""
    if not unit and angles.states_turns(unit_of(dataset)):
        return 360.0 * np.ravel(dataset), "degrees"
    return np.ravel(dataset), unit or angle_unit_of(dataset)


def read_length(path: Path, group: Any, *names: str, default_unit: str = "") -> float | None:
    """The first of these members, in mm. None if it has no unit, or is the 0 or NaN of a value that was never set."""
    dataset = find_member(group, *names)
    if dataset is None or not dataset.size:
        return None
    unit = unit_of(dataset) or default_unit
    if not unit or dataset.dtype.kind not in "iuf":
        return None
    value = abs(float(np.median(dataset[()])))
    return value * millimetres(path, unit) if 0 < value < math.inf else None


def find_linked_files(path: Path) -> list[Path]:
    """The files that a file's external links and virtual datasets name, as far as they exist."""
    import h5py

    names = set()

    def collect_links(_: str, item: Any) -> None:
        if not isinstance(item, h5py.Group):
            return
        for name in item:
            link = item.get(name, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                names.add(link.filename)
            elif isinstance(link, h5py.HardLink) and getattr(item[name], "is_virtual", False):
                names.update(source.file_name for source in item[name].virtual_sources())

    with open_file(path) as file:
        collect_links("/", file)
        file.visititems(collect_links)
    linked = [path.parent / name for name in sorted(names)]
    return [file for file in linked if file.is_file()]


def _check_virtual_sources(dataset: Any) -> None:
    """Raise if a file of a virtual dataset is missing, as HDF5 would silently read zeros in its place."""
    owner = Path(dataset.file.filename)
    for file_name, dataset_name in {(source.file_name, source.dset_name) for source in dataset.virtual_sources()}:
        candidates = [owner] if file_name == "." else [owner.parent / file_name, owner.parent / Path(file_name).name]
        source_path = next(filter(Path.exists, candidates), None)
        if source_path is None:
            raise _missing_file_error(dataset, file_name)
        with open_file(source_path) as file:
            source = find_member(file, dataset_name)
            if source is None:
                raise _missing_file_error(dataset, f"{file_name}:{dataset_name}")
            if source.is_virtual:
                _check_virtual_sources(source)


def open_frames(path: Path, dataset: Any, view_axis: int = 0) -> Frames:
    """A dataset whose views run along one of its first two axes. With two axes, each view is a single row.

    Each read opens the file anew, so the frames outlive `dataset`.
    """
    if dataset.ndim not in (2, 3) or not dataset.size or dataset.dtype.kind not in "iuf":
        raise XctError(
            f"{dataset.name} in {path} is {dataset.dtype} of shape {dataset.shape}. Store a stack of images."
        )
    if dataset.is_virtual:
        _check_virtual_sources(dataset)

    owner = Path(dataset.file.filename)  # not `path`, if a link led here
    name = dataset.name
    image_shape = list(dataset.shape)
    count = image_shape.pop(view_axis)
    if len(image_shape) == 1:
        image_shape.insert(0, 1)
    views_per_slab = max(_SLAB_BYTES // (math.prod(image_shape) * dataset.dtype.itemsize), 1)

    def read(views: np.ndarray) -> Iterator[np.ndarray]:
        with open_file(owner) as file:
            for start in range(0, len(views), views_per_slab):
                chosen = views[start : start + views_per_slab]
                slab = file[name][:, chosen].swapaxes(0, 1) if view_axis else file[name][chosen]
                yield from slab.reshape(-1, *image_shape)

    return Frames((count, *image_shape), dataset.dtype, read)
