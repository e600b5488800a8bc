"""Make a scan of a volume."""

from pathlib import Path
from typing import get_args

from xct.api import inputs
from xct.errors import XctError
from xct.io import r2
from xct.io.whole import check_writable, spare_input
from xct.recipe import ScanSettings, validate
from xct.scan import Scan
from xct.simulation import Beam


def simulate(
    source: inputs.Source = None,
    *,
    output: str | Path | None = None,
    overwrite: bool = False,
    beam: Beam = "cone",
    arc: float = 360.0,
    **settings: float | None,
) -> Scan:
    """Project a volume, or the built-in phantom, and add noise.

    Args:
        output: A folder for the scan, in the R²-Gaussian layout. None writes nothing.
        arc: Degrees over which the views are spread.
        settings: `views`, `size`, `photons` and `noise_seed`.
    """
    chosen = validate(ScanSettings, settings)
    if beam not in get_args(Beam):
        raise XctError(f"Cannot simulate a {beam} beam. Choose cone or parallel.")
    if output is not None:
        check_writable(output := Path(output).expanduser(), 0)
        spare_input(source, [output / "vol_gt.npy"])
        if not overwrite and any((output / name).exists() for name in (r2.INDEX, "vol_gt.npy", "proj_train")):
            raise XctError(f"{output} already holds a scan. Choose another folder with -o, or pass --overwrite.")
    volume = inputs.load(source, chosen.size)
    if isinstance(volume, Scan):
        raise XctError(f"{inputs.label(source)} is already a scan. Give a volume, or reconstruct it with `xct recon`.")
    scan = inputs.scan_of_volume(volume, chosen, beam, arc)
    if output is not None:
        r2.write(Path(output), scan)
    return scan
