"""Makes a noisy scan of a volume, in the proportions of the R²-Gaussian benchmark."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from xct import memory
from xct.errors import XctError
from xct.geometry import Geometry
from xct.geometry.anatomical_axes import reorient_to_lps
from xct.ops.projector import Projector
from xct.ops.resize import resize_to_longest_axis
from xct.scan import Scan
from xct.settings.scan import ScanSettings
from xct.simulation.flaws import ScannerFlaws
from xct.units.angles import refuse_radians
from xct.units.hounsfield import to_attenuation, unit_note
from xct.volume import Grid, Volume

Beam = Literal["cone", "parallel"]
DEFAULT_VIEWS = 25

# As in that benchmark.
_ELECTRONIC_NOISE = 10.0  # standard deviation, in photons
_SOURCE_TO_AXIS = 2.5  # in the volume's longest sides
_SOURCE_TO_DETECTOR = 3.5


def geometry_for(grid: Grid, views: int, beam: Beam = "cone", degrees: float = 360.0) -> Geometry:
    """Evenly spaced views of a grid centred on the origin, with pixels no larger than its voxels."""
    angles = np.radians(degrees) * np.arange(views) / views
    pixel_width = min(grid.spacing[:2])
    pixel = (pixel_width, grid.spacing[2])
    slices = grid.shape[2]
    if beam == "parallel":
        cols = int(np.ceil(np.hypot(*grid.size[:2]) / pixel_width))
        return Geometry.parallel(angles, shape=(slices, cols), pixel=pixel)

    rows = 2 * slices if slices > 1 else 1
    cols = round(2 * grid.size[:2].max() / pixel_width)
    side = grid.size.max()
    return Geometry.cone(
        angles,
        source_to_axis=_SOURCE_TO_AXIS * side,
        source_to_detector=_SOURCE_TO_DETECTOR * side,
        shape=(rows, cols),
        pixel=pixel,
    )


def simulate(
    volume: Volume, geometry: Geometry, photons: float = 1e5, seed: int = 0, flaws: ScannerFlaws | None = None
) -> Scan:
    """Project a volume in 1/mm, and add the noise of that many photons a pixel. 0 photons adds none."""
    memory.require(10 * np.prod(geometry.shape, dtype=float), f"Simulating {geometry}", "Lower --views or --size.")
    flaws = flaws or ScannerFlaws()
    projector = Projector(volume.grid, flaws.misalign(geometry))
    projections = projector.forward(torch.from_numpy(volume.values)).contiguous().numpy()
    if not projections.max() > 0:
        raise XctError("The volume holds nothing that attenuates. Give positive values or Hounsfield units.")

    flaws.distort_beam(projections)
    noise = "no noise"
    if photons:
        _add_noise(projections, photons, np.random.default_rng(seed))
        noise = f"{photons:g} photons a pixel"
    flaws.distort_detector(projections)

    notes = [f"Simulated the scan, with {noise}."]
    if flaws.names:
        notes.append(f"Added these flaws, which --calibrate seeks: {', '.join(flaws.names)}.")
    return Scan(projections, geometry, reference=volume, notes=tuple(notes))


def _add_noise(projections: np.ndarray, photons: float, rng: np.random.Generator) -> None:
    """Add Poisson and electronic noise in place, as if the largest line integral were 1."""
    largest = projections.max()
    for image in projections:
        counts = rng.poisson(photons * np.exp(-image / largest)) + rng.normal(0, _ELECTRONIC_NOISE, image.shape)
        line_integrals = -largest * np.log(np.maximum(counts, 1) / photons)
        image[:] = np.maximum(line_integrals, 0)


def scan_volume(
    volume: Volume, settings: ScanSettings, beam: Beam = "cone", degrees: float = 360, flaws: ScannerFlaws | None = None
) -> Scan:
    """Simulate a scan of a volume as it was read: in any unit, orientation and size."""
    if not 0 < degrees <= 360:
        raise XctError(f"Cannot simulate a scan over {degrees:g}°. Choose an --arc of up to 360°.")
    refuse_radians("--arc", degrees)

    reference = to_attenuation(volume)
    if settings.upright:
        reference = reorient_to_lps(reference)
    reference = _move_to_origin(resize_to_longest_axis(reference, settings.size))

    geometry = geometry_for(reference.grid, settings.views or DEFAULT_VIEWS, beam, degrees)
    scan = simulate(reference, geometry, settings.photons, settings.noise_seed, flaws)
    notes = [*reference.notes, unit_note(volume), *scan.notes]
    return scan.replace(notes=tuple(dict.fromkeys(notes)))


def _move_to_origin(volume: Volume) -> Volume:
    """Centre the grid on the axis of rotation. The placement takes up the shift, so the voxels keep their places."""
    shift = np.eye(4)
    shift[:3, 3] = volume.grid.center
    return replace(volume, grid=Grid(volume.grid.shape, volume.grid.spacing), placement=volume.placement @ shift)
