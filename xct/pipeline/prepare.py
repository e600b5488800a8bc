"""Stage 2: makes the scan that is reconstructed. A volume's is simulated, and a measured one is preprocessed."""

from collections.abc import Collection

from xct import memory
from xct.errors import XctError
from xct.io import detect
from xct.io.scans.description import ScanDescription
from xct.ops.resize import resize_to_longest_axis
from xct.pipeline.read import Source, name_of, read_source
from xct.preprocess import chain
from xct.preprocess.binning import choose_window
from xct.preprocess.line_integrals import require_geometry
from xct.scan import Scan
from xct.settings.reading import option
from xct.settings.scan import ScanSettings
from xct.simulation import scan_volume
from xct.volume import Volume

_SIMULATION_SETTINGS = ("beam", "arc", "values")
_PIXEL_SETTINGS = ("bin", "crop_rows", "crop_columns")
_LEAST_BYTES_A_VOXEL = 16  # that any method needs, with its scores


def load_scan(source: Source, settings: ScanSettings, will_solve: bool = True) -> Scan:
    """Read and prepare."""
    found, settings = read_source(source, settings)
    return prepare_scan(found, settings, name_of(source), will_solve)


def load_as_stored(source: Source, size: int | None = None) -> Scan | Volume:
    """Read a source with no settings, and simulate nothing. TIFFs that come with no geometry are taken for a volume."""
    found, settings = read_source(source, ScanSettings.model_construct(size=size), expects_volume=True)
    return chain.preprocess_files(found, settings) if isinstance(found, ScanDescription) else found


def prepare_scan(found: detect.Found, settings: ScanSettings, name: str, will_solve: bool = True) -> Scan:
    """The corrected views of what was read, on the grid and region of interest that the settings ask for."""
    if isinstance(found, Volume):
        return chain.apply_region_of_interest(_simulate(found, settings, name), settings)
    if settings.photons != ScanSettings.model_fields["photons"].default:
        raise XctError(f"{name} is already a scan, so no noise is simulated. Leave out --photons.")
    if will_solve and isinstance(found, ScanDescription) and settings.slice is None and settings.region is None:
        _require_memory_for_grid(found, settings)

    scan = preprocess(found, settings, name)
    if settings.size:
        reference = scan.reference and resize_to_longest_axis(scan.reference, settings.size)
        scan = scan.replace(grid=scan.grid.resized(settings.size), reference=reference)
    return chain.apply_region_of_interest(scan, settings)


def preprocess(found: ScanDescription | Scan, settings: ScanSettings, name: str) -> Scan:
    """The corrected views, on the scan's own grid."""
    if isinstance(found, ScanDescription):
        return chain.preprocess_files(found, settings)
    _allow_only(_PIXEL_SETTINGS, settings, f"{name} is a finished scan")
    return chain.preprocess_scan(found, settings, name)


def _simulate(volume: Volume, settings: ScanSettings, name: str) -> Scan:
    _allow_only(_SIMULATION_SETTINGS, settings, f"{name} is a volume")
    degrees = 360 if settings.arc is None else settings.arc
    scan = chain.apply_given_axis(scan_volume(volume, settings, settings.beam or "cone", degrees), settings)
    return chain.calibrate_if_asked(scan, settings)


def _allow_only(allowed: Collection[str], settings: ScanSettings, reason: str) -> None:
    if settings.rings is False:  # it asks for nothing
        allowed = (*allowed, "rings")
    if stray := [name for name in settings.given() if name not in allowed]:
        raise XctError(f"{reason}, so {option(stray[0])} does not apply. Leave it out.")


def _require_memory_for_grid(description: ScanDescription, settings: ScanSettings) -> None:
    """Refuse a grid that no method could hold, before minutes go into reading."""
    whole = require_geometry(description)
    window = choose_window(whole, settings, settings.size, description.is_sized)
    grid = window.geometry(whole).default_grid()
    if settings.size:
        grid = grid.resized(settings.size)
    remedy = "Choose a smaller --size, a larger --bin, or a --region."
    memory.require(_LEAST_BYTES_A_VOXEL * grid.voxels, f"A grid of {grid}", remedy)
