"""Turns what the user names into the scan that is reconstructed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from xct import io, memory, simulation
from xct.correct.air import without_air
from xct.correct.sense import with_fitting_sense
from xct.errors import XctError
from xct.ops.resize import resize_volume
from xct.phantoms import phantom
from xct.recipe import ScanSettings
from xct.scan import Scan
from xct.volume import Grid, Volume

Source = str | Path | Scan | Volume | None
WATER = 0.02  # 1/mm, near 60 keV


def label(source: Source) -> str:
    if isinstance(source, Scan | Volume):
        return type(source).__name__.lower()
    if not isinstance(source, str | Path | None):
        raise XctError(f"The input is a {type(source).__name__}. Give a path, or wrap it in xct.Volume or xct.Scan.")
    return "phantom" if source is None else str(source)


def load(source: Source, size: int | None = None) -> Scan | Volume:
    """Read a source, correcting a scan whose format leaves the air level and the sense of rotation open."""
    if isinstance(source, Scan | Volume):
        return source
    kind, _, name = label(source).partition(":")
    if kind == "phantom" and not (source and Path(source).exists()):
        return phantom(name or "head", size or 256)
    path = Path(label(source)).expanduser()
    found = io.read(path)
    if isinstance(found, Scan) and path.suffix.lower() == ".npz":
        return with_fitting_sense(without_air(found))
    return found


def is_hounsfield(volume: Volume) -> bool:
    """Air and fat are far below 0 HU, and attenuation never is."""
    return bool(np.mean(volume.values < -50) > 0.001)


def attenuation(volume: Volume) -> Volume:
    """Convert Hounsfield units, and leave anything else alone."""
    if not is_hounsfield(volume):
        return volume
    return replace(volume, values=np.maximum(WATER * (1 + volume.values / 1000), 0), peak=None)


def resized(volume: Volume, size: int | None) -> Volume:
    """What `--size` makes of a volume."""
    if size is None or size == max(volume.grid.shape):
        return volume
    grid = volume.grid.resized(size)
    memory.require(10 * grid.voxels, f"A grid of {grid}", "Choose a smaller --size.")
    return replace(volume, values=resize_volume(torch.from_numpy(volume.values), grid.shape).numpy(), grid=grid)


def scan_of_volume(
    volume: Volume, settings: ScanSettings, beam: simulation.Beam = "cone", degrees: float = 360
) -> Scan:
    converted = attenuation(volume)
    unit = "attenuation in 1/mm" if converted is volume else f"Hounsfield units, with water at {WATER} /mm"
    volume = resized(converted, settings.size)
    shift = np.eye(4)
    shift[:3, 3] = volume.grid.center
    centred = Grid(volume.grid.shape, volume.grid.spacing)
    volume = replace(volume, grid=centred, placement=volume.placement @ shift)
    geometry = simulation.geometry_for(volume.grid, settings.views or simulation.DEFAULT_VIEWS, beam, degrees)
    scan = simulation.simulate(volume, geometry, settings.photons, settings.noise_seed)
    scan.notes = (f"Read the values as {unit}.", *scan.notes)
    return scan


def prepare(source: Source, settings: ScanSettings) -> Scan:
    """Simulate a volume, or thin a scan."""
    scan = load(source, settings.size)
    if isinstance(scan, Volume):
        return scan_of_volume(scan, settings)
    if not scan.projections.max() > 0:
        raise XctError(f"{label(source)} has no positive value. Store -log(I / I0), in which matter is positive.")
    if settings.photons != ScanSettings.model_fields["photons"].default:
        raise XctError(f"{label(source)} is already a scan, so no noise is simulated. Leave out --photons.")
    if settings.views:
        scan = scan.thinned(settings.views)
    if settings.size:
        reference = scan.reference and resized(scan.reference, settings.size)
        scan = scan.but(grid=scan.grid.resized(settings.size), reference=reference)
    return scan
