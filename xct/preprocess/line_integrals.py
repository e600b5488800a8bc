"""Reads a described scan's images as line integrals. Only the chosen views are read, and each is binned on arrival."""

import numpy as np

from xct import memory
from xct.errors import XctError
from xct.geometry import Geometry
from xct.io.scans.description import ScanDescription
from xct.preprocess import bad_pixels
from xct.preprocess.beam_intensity import BeamSource, choose_beam, note_on_saturation
from xct.preprocess.binning import DetectorWindow
from xct.preprocess.flat_field import ViewConverter
from xct.preprocess.outliers import OutlierFilter
from xct.settings.scan import ScanSettings

_BYTES_A_PIXEL = 5  # of the views that are kept: a float32, and a little to work in
_BYTES_A_SAMPLE_PIXEL = 30  # with the copies in which bad pixels are sought
_NO_DARKS = (
    "There are no darks, so the detector was taken to read 0 with the beam off. If it does not, dense parts read too "
    "low: give --darks."
)


def require_geometry(description: ScanDescription) -> Geometry:
    """Of all the stored views and pixels. Raises if anything is missing."""
    if missing := description.missing():
        hint = " If these are the slices of a volume, give --values volume." if description.format == "TIFF" else ""
        raise XctError(f"{description.path} lacks {'; '.join(missing)}.{hint}")
    geometry = description.geometry()
    assert geometry
    return geometry


def require_memory(whole: Geometry, kept: Geometry, views: int) -> None:
    """Raise unless so many views of the `kept` detector, and a sample of the `whole` one, fit."""
    images = _BYTES_A_PIXEL * views * kept.rows * kept.cols
    sample = _BYTES_A_SAMPLE_PIXEL * bad_pixels.SAMPLE_VIEWS * whole.rows * whole.cols
    memory.require(images + sample, f"Reading {kept}", "Keep fewer with --views, or merge pixels with --bin.")


class LineIntegralReader:
    """Crops, corrects the flat field, fills bad pixels, takes the logarithm, removes zingers and bins, view by view.

    Attributes:
        beam_source: Where the beam's intensity came from.
    """

    def __init__(self, description: ScanDescription, settings: ScanSettings, window: DetectorWindow) -> None:
        assert description.frames
        self._description = description
        self._window = window
        self._frames = description.frames.map_images(window.crop)

        sample_numbers = self._frames.sample_numbers(bad_pixels.SAMPLE_VIEWS)
        sample = self._frames.stack(sample_numbers)
        beam = choose_beam(description, sample, window, settings.air_counts, settings.correct_flat_field)
        self.beam_source = beam.source
        self._beam_notes = beam.notes
        self._convert = ViewConverter(sample, beam.intensity, beam.dark, settings.fill_bad_pixels)
        self._outliers = None
        if settings.remove_outliers:
            self._outliers = OutlierFilter(np.array(list(map(self._convert, sample, sample_numbers))))
        self._saturation = note_on_saturation(sample, self._frames.dtype) if self.has_counts else ""

    @property
    def has_counts(self) -> bool:
        return self.beam_source is not BeamSource.NOT_NEEDED

    @property
    def outliers_removed(self) -> int:
        return self._outliers.removed if self._outliers else 0

    def read(self, *selections: np.ndarray) -> list[np.ndarray]:
        """Line integrals [view, row, col] for each array of view numbers, from one pass over the files."""
        stacks = [np.empty((len(views), *self._window.shape), np.float32) for views in selections]
        wanted = np.unique(np.concatenate(selections))
        for view, stored in zip(wanted, self._frames.read(wanted), strict=True):
            image = self._convert(stored, view)
            if self._outliers:
                self._outliers.remove_evident(image)
            image = self._window.bin(image)
            for stack, views in zip(stacks, selections, strict=True):
                stack[views == view] = image
        return stacks

    def notes(self) -> list[str]:
        """On what has been read so far."""
        notes = [*self._beam_notes, self._saturation, bad_pixels.note_on_filling(self._convert.filled)]
        if self.has_counts or self._description.format != "NumPy":  # arrays are expected to be line integrals
            notes.append(self.beam_source.value)
        if self.has_counts and self.beam_source is not BeamSource.FILE and not self._description.darks:
            notes.append(_NO_DARKS)
        return [note for note in notes if note]
