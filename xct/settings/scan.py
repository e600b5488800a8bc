"""Everything that a user can say about a scan: the `[scan]` table of a recipe."""

from pydantic import Field

from xct.settings.alignment import AlignSettings
from xct.settings.calibration import CalibrationSettings
from xct.settings.corrections import CorrectionSettings
from xct.settings.reading import ReadSettings


class ScanSettings(ReadSettings, CorrectionSettings, CalibrationSettings, AlignSettings):
    """How the input becomes the scan that is reconstructed."""

    views: int | None = Field(
        None, ge=1, le=100_000, description="Views to keep of a scan (default: all) or to simulate (default: 25)."
    )
    size: int | None = Field(None, ge=2, le=8192, description="Voxels along the longest axis of the grid.")
    photons: float = Field(1e5, ge=0, le=1e15, description="Simulated photons a pixel; 0 for no noise.")
    noise_seed: int = Field(0, ge=0, description="Seed of the simulated noise.")
    upright: bool | None = Field(None, description="Turn a volume to the patient's axes before simulating its scan.")
