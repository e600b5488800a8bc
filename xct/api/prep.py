"""Write a corrected scan as one file."""

from pathlib import Path
from typing import Any

from xct.api import inputs
from xct.errors import XctError
from xct.io import prepared
from xct.io.whole import check_writable, spare_input
from xct.recipe import ScanSettings, validate
from xct.scan import Scan


def prep(source: inputs.Source, *, output: str | Path | None = None, overwrite: bool = False, **settings: Any) -> Scan:
    """The scan as `recon` would reconstruct it: read, corrected, thinned and aligned.

    Args:
        output: An .npz file, which xct reads back as it is. None writes nothing.
        settings: `views`, `size`, and those for reading a scan and placing its axis.
    """
    chosen, target = validate(ScanSettings, settings), None if output is None else Path(output).expanduser()
    if target:
        if target.suffix.lower() != ".npz" or target.is_dir():
            raise XctError(f"A prepared scan is one .npz file, and {target} is not. Try -o {target.stem or 'scan'}.npz")
        spare_input(source, [target])
        if target.exists() and not overwrite:
            raise XctError(f"{target} exists already. Choose another name with -o, or pass --overwrite.")
        check_writable(target.parent, 0)
    scan = inputs.prepare(source, chosen, will_solve=False)
    if target:
        check_writable(target.parent, scan.projections.nbytes)
        prepared.write(target, scan)
    return scan
