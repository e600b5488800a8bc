"""Make a scan of a volume."""

from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from xct.errors import XctError
from xct.io import detect
from xct.io.scans import r2
from xct.outputs import Claim
from xct.pipeline.prepare import load_as_stored
from xct.pipeline.read import Source, name_of
from xct.recipe import validate
from xct.scan import Scan
from xct.settings.scan import ScanSettings
from xct.simulation import Beam, scan_volume
from xct.simulation.flaws import ScannerFlaws


def simulate(
    source: Source = None,
    *,
    output: str | Path | None = None,
    overwrite: bool = False,
    beam: Beam = "cone",
    arc: float = 360.0,
    flaws: str | Iterable[str] = (),
    **settings: float | None,
) -> Scan:
    """Project a volume, or the built-in phantom, and add noise.

    Args:
        output: A folder for the scan, in the R²-Gaussian layout. None writes nothing.
        arc: Degrees over which the views are spread.
        flaws: Those of a scanner to add, as in "jitter,hardening", or "all".
        settings: `views`, `size`, `photons` and `noise_seed`.
    """
    chosen = validate(ScanSettings, settings)
    if beam not in get_args(Beam):
        raise XctError(f"Cannot simulate a {beam} beam. Choose cone or parallel.")
    scanner_flaws = ScannerFlaws(flaws, chosen.noise_seed)
    claim = None if output is None else Claim(output, r2.SIMULATED, overwrite, [source])
    if claim and not claim.replaced and detect.holds_images(claim.path):
        raise XctError(f"{claim.path} holds a scanner's images, which a simulated scan would hide. Choose another -o.")
    volume = load_as_stored(source, chosen.size)
    if isinstance(volume, Scan):
        raise XctError(f"{name_of(source)} is already a scan. Give a volume, or reconstruct it with `xct recon`.")
    scan = scan_volume(volume, chosen, beam, arc, scanner_flaws)
    if claim:
        with claim.writing() as stage:
            r2.write(stage, scan)
    return scan
