"""Score a volume against a reference, or a model on a test set."""

from pathlib import Path
from typing import Any

import numpy as np
from nibabel import orientations

from xct import metrics
from xct.api import inputs
from xct.api.assess import assess, names_model
from xct.errors import XctError
from xct.hounsfield import attenuation
from xct.model import Model
from xct.scan import Scan
from xct.volume import Volume


def _volume(source: inputs.Source, size: int | None = None) -> Volume:
    found = inputs.load(source, size)
    volume = found.reference if isinstance(found, Scan) else found
    if volume is None:
        raise XctError(f"{inputs.label(source)} is a scan with no reference. Reconstruct all its views, and use that.")
    return attenuation(volume)


def eval(
    volume: inputs.Source | Model, reference: inputs.Source = None, *, peak: float | None = None, **options: Any
) -> dict[str, Any]:
    """PSNR and SSIM of a volume or run folder, and the peak that they are relative to; or a model's table of scores.

    Args:
        volume: A volume or a run folder; or a trained model, as a folder or as owner/name on the Hub.
        reference: A volume, a run folder, a scan that has a reference, or a phantom's name; for a model, its test data.
        peak: Full scale. The default is the reference's maximum, or 1 for the R² benchmark's volumes.
        options: For a model: `output`, `overwrite`, `save`, `device`, `progress` and the method's own settings.
    """
    volume = volume.folder if isinstance(volume, Model) else volume
    if names_model(volume):
        options["peak"] = peak
        return assess(str(volume), reference, **options)
    if options:
        raise XctError(f"{next(iter(options))} applies to a trained model, and {inputs.label(volume)} is not one.")
    if reference is None:
        raise XctError(f"There is nothing to compare {inputs.label(volume)} with. Give a reference after it.")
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
