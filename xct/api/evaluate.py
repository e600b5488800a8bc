"""Score a volume against a reference."""

from pathlib import Path

import numpy as np
from nibabel import orientations

from xct import metrics
from xct.api import inputs
from xct.errors import XctError
from xct.scan import Scan
from xct.volume import Volume


def _volume(source: inputs.Source, size: int | None = None) -> Volume:
    found = inputs.load(source, size)
    volume = found.reference if isinstance(found, Scan) else found
    if volume is None:
        raise XctError(f"{inputs.label(source)} is a scan with no reference. Reconstruct all its views, and use that.")
    return inputs.attenuation(volume)


def eval(volume: inputs.Source, reference: inputs.Source, *, peak: float | None = None) -> dict[str, float]:
    """PSNR and SSIM of a volume or run folder, and the peak that they are relative to.

    Args:
        reference: A volume, a run folder, a scan that has a reference, or a phantom's name.
        peak: Full scale. The default is the reference's maximum, or 1 for the R² benchmark's volumes.
    """
    is_run = isinstance(volume, str | Path) and (Path(volume) / "volume.nrrd").exists()
    scored = _volume(Path(str(volume), "volume.nrrd") if is_run else volume)
    truth = _volume(reference, max(scored.grid.shape))
    values = scored.values
    if not any(inputs.label(source).lower().endswith(".npy") for source in (volume, reference)):
        turn = orientations.ornt_transform(*(orientations.io_orientation(v.placement) for v in (scored, truth)))
        values = np.ascontiguousarray(orientations.apply_orientation(values, turn))
    if truth.grid.resized(max(values.shape)).shape == values.shape:
        truth = inputs.resized(truth, max(values.shape))
    peak = truth.full_scale if peak is None else peak
    return {**metrics.compare(truth.values, values, peak), "peak": peak}
